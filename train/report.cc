#include "train/report.h"

#include <absl/strings/str_format.h>

#include <filesystem>

#include "core/file.h"
#include "core/json.h"
#include "core/log.h"
#include "core/schema.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Line = nlohmann::ordered_json;

constexpr int kMetricsVersion = 1;
constexpr double kSecondsBetweenLines = 2;

Status PrepareFolder(const fs::path& dir) {
  std::error_code error;
  fs::create_directories(dir, error);
  if (error) return BadInput("cannot make run.dir ", dir, ": ", error.message());
  if (!Exists(dir / "metrics.jsonl")) return OkStatus();
  int n = 1;
  while (Exists(dir / Cat("metrics.", n, ".jsonl"))) ++n;
  fs::copy_file(dir / "settings.toml", dir / Cat("settings.", n, ".toml"), error);
  fs::rename(dir / "metrics.jsonl", dir / Cat("metrics.", n, ".jsonl"), error);
  return error ? BadInput("cannot write to run.dir ", dir, ": ", error.message()) : OkStatus();
}

Line SetupLine(const Job& job, const Setup& setup) {
  Settings settings = job.settings;
  Line parallel = {{"data", job.mesh.data}};
  for (const Key& key : Keys(settings)) {
    if (key.name.starts_with("parallel.") && key.name != "parallel.switches")
      parallel[key.name.substr(9)] = Line::parse(key.Value());
  }
  const Shards& shards = job.mesh.shards;
  if (settings.parallel.shard_group == 0) parallel["shard_group"] = job.mesh.replicas();
  if (settings.parallel.ranks_per_node == 0)
    parallel["ranks_per_node"] = job.hardware.ranks_per_node;
  parallel.update({{"weight_shards", shards.weights},
                   {"gradient_shards", shards.gradients},
                   {"optimizer_shards", shards.optimizer}});
  Line memory;
  for (size_t role = 0; role < kRoleNames.size(); ++role)
    memory[kRoleNames[role]] = setup.bytes_by_role[role];
  return {{"setup",
           {{"format", kMetricsVersion},
            {"version", LOCKSTEP_VERSION},
            {"device", ValueOf(settings, "run.device")},
            {"device_name", setup.device_name},
            {"precision", ValueOf(settings, "run.precision")},
            {"ranks", job.mesh.ranks()},
            {"nodes", setup.places.back().node + 1},
            {"parallel", parallel},
            {"parameters", setup.parameters},
            {"parameter_bytes", memory["weights"]},
            {"memory", memory}}}};
}

void PrintSetup(const Job& job, const Setup& setup) {
  const Settings& s = job.settings;
  Print(Cat("model   ", s.model.from, ": ", HumanCount(static_cast<double>(setup.parameters)),
            " parameters, ", setup.pretrained ? "its own" : "random", " weights, ",
            ValueOf(s, "run.precision")));
  Print(Cat("ranks   ", job.mesh.ranks(), " x ", setup.device_name, "; ",
            HumanBytes(setup.planned_bytes), " on the largest"));
  if (const Mesh& mesh = job.mesh; mesh.data < mesh.ranks()) {
    Print(Cat("layout  data ", mesh.data, " x pipeline ", mesh.pipeline, " x context ",
              mesh.context, " x tensor ", mesh.tensor, mesh.pipeline > 1 ? "; blocks " : "",
              Join(s.parallel.layers, " + ")));
  }
  if (const Shards& shards = job.mesh.shards; shards.optimizer > 1) {
    Print(Cat("shards  weights ", shards.weights, ", gradients ", shards.gradients,
              ", optimizer state ", shards.optimizer));
  }
  Print(Cat("batch   ", s.data.global_batch, " x ", s.data.seq_len, " tokens = data ",
            job.mesh.data, " x micro-batches ", job.micro_batches(), " x sequences ",
            s.data.micro_batch));
  Print(Cat("folder  ", s.run.dir));
}

}  // namespace

Report::Report(const Job& job, const Setup& setup)
    : job_(job),

      peak_flops_(setup.peak_flops),
      metrics_path_(ExpandHome(job.settings.run.dir) + "/metrics.jsonl"),
      metrics_(metrics_path_) {}

StatusOr<Report> Report::Open(const Job& job, const Setup& setup) {
  const fs::path dir = ExpandHome(job.settings.run.dir);
  LS_TRY(PrepareFolder(dir));
  LS_TRY(WriteText(dir / "settings.toml", ToToml(job.settings)));
  std::string ranks;
  for (const Place& place : setup.places) ranks += ToJson(place) + "\n";
  LS_TRY(WriteText(dir / "ranks.jsonl", ranks));
  Report report(job, setup);
  LS_TRY(report.Append(SetupLine(job, setup).dump()));
  PrintSetup(job, setup);
  return report;
}

Status Report::Step(const StepRecord& record) {
  const double tokens_per_s = static_cast<double>(job_.tokens_per_step()) / record.seconds;
  const double mfu = tokens_per_s * job_.FlopsPerToken() / peak_flops_;
  PrintProgress(record, tokens_per_s, mfu);
  return Append(Line{{"step", record.step},
                     {"loss", record.result.loss},
                     {"grad_norm", record.result.grad_norm},
                     {"lr", record.lr},
                     {"tokens", record.step * job_.tokens_per_step()},
                     {"step_s", record.seconds},
                     {"tokens_per_s", tokens_per_s},
                     {"mfu", mfu},
                     {"peak_bytes", record.peak_bytes},
                     {"bytes_within_nodes", record.sent.within_node},
                     {"bytes_between_nodes", record.sent.between_nodes}}
                    .dump());
}

Status Report::Validation(int64_t step, const Loss& loss) {
  Print(absl::StrFormat("step %d  validation loss %.4f over %d tokens", step, loss.mean(),
                        loss.tokens));
  return Append(
      Line{{"step", step}, {"valid_loss", loss.mean()}, {"valid_tokens", loss.tokens}}.dump());
}

void Report::PrintProgress(const StepRecord& record, double tokens_per_s, double mfu) {
  // The first step also pays for the libraries' start, so it is soon forgotten.
  smoothed_seconds_ = std::lerp(smoothed_seconds_, record.seconds, record.step <= 2 ? 1 : 0.1);
  unreported_seconds_ += record.seconds;
  const int64_t steps = job_.settings.run.steps;
  if (record.step > 1 && record.step < steps && unreported_seconds_ < kSecondsBetweenLines) return;
  unreported_seconds_ = 0;
  Print(
      absl::StrFormat("step %d/%d  loss %.4f  grad norm %.3f  lr %.2e  %s tokens/s  MFU %.1f%%  "
                      "%s left",
                      record.step, steps, record.result.loss, record.result.grad_norm, record.lr,
                      HumanCount(tokens_per_s), 100 * mfu,
                      HumanSeconds(smoothed_seconds_ * static_cast<double>(steps - record.step))));
}

Status Report::Append(const std::string& line) {
  if (metrics_ << line << std::endl) return OkStatus();
  return Failure("cannot write ", metrics_path_, ": ", std::strerror(errno));
}

}  // namespace lockstep
