#include "train/metrics/report.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>

#include "config/phases.h"
#include "config/read_settings.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "core/io/file.h"
#include "core/json.h"
#include "core/log.h"
#include "train/saves.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Line = nlohmann::ordered_json;

constexpr double kSecondsBetweenLines = 2;
constexpr int64_t kStepsBetweenWarnings = 500;

std::string WithChecksum(std::string_view toml) {
  return Cat("# The run's resolved settings, with checksum ", std::hex, Checksum(toml), "\n", toml);
}

bool IsAsWritten(const std::string& path) {
  const std::string text = ReadBytes(path).value_or("");
  // Lockstep 0.1 wrote no comment, and listed every key.
  if (text.starts_with("[run]\ndir = ") && text.ends_with("\n[plan]\ncluster = \"\"\ngpus = 0\n") &&
      text.find('#') == std::string::npos)
    return true;
  return text == WithChecksum(std::string_view(text).substr(text.find('\n') + 1));
}

// Writes RUN/settings.toml. A file that a person wrote or edited is first renamed.
Status WriteSettingsFile(const std::string& run_dir, const Settings& settings) {
  const std::string path = run_dir + "/settings.toml";
  if (Exists(path) && !IsAsWritten(path)) {
    std::string kept = run_dir + "/settings.kept.toml";
    for (int n = 2; Exists(kept); ++n) kept = Cat(run_dir, "/settings.kept-", n, ".toml");
    LS_ASSIGN(const std::string text, ReadBytes(path));
    LS_TRY(WriteText(kept, text));
    Log(Cat(path, " now holds the resolved settings, and what it held is kept as ", kept));
  }
  return WriteText(path, WithChecksum(RunDirNote(settings) + ToToml(BeforePhases(settings))));
}

// Adds the time, in seconds since 1970.
std::string Stamped(Line line) {
  line["time"] = static_cast<double>(absl::ToUnixMillis(absl::Now())) / 1e3;
  return line.dump();
}

// The metrics that the model's Graph declares.
Line ModelFields(const Job& job, int64_t tokens, const StepResult& result) {
  Line fields = Line::object();
  std::map<std::string, std::vector<double>> means;
  for (const Metric& metric : job.model.graph->metrics) {
    if (metric.per != nullptr && metric.name != kLossMetric)
      means[metric.name.substr(0, metric.name.find('.'))].push_back(result.Scalar(metric.name));
  }
  for (const auto& [name, parts] : means)
    fields[name] =
        std::accumulate(parts.begin(), parts.end(), 0.0) / static_cast<double>(parts.size());
  if (!job.model.routers.empty())
    fields[kDroppedMetric] = std::llround(result.Scalar(kDroppedMetric));
  for (size_t router = 0; const std::vector<double>& loads : result.ExpertLoads()) {
    const RoutingOptions& routing = job.model.routers[router++].options;
    const double even =
        static_cast<double>(tokens * routing.top_k) / static_cast<double>(routing.experts);
    const auto relative = [&](double load) { return std::round(1e3 * load / even) / 1e3; };
    fields["expert_load_max"].push_back(relative(std::ranges::max(loads)));
    fields["expert_load_min"].push_back(relative(std::ranges::min(loads)));
  }
  if (!job.settings.log.layer_norms) return fields;
  for (const double squares : result.metrics.at(kLayerSquaresMetric))
    fields["layer_grad_norms"].push_back(std::sqrt(squares));
  return fields;
}

// Built at once, as adding a field searches all earlier ones.
Line ObjectOf(const StepRms::Named& values) { return Line::object_t(values.begin(), values.end()); }

}  // namespace

Report::Report(const Job& job, const Setup& setup, MetricsFile metrics)
    : job_(job),
      peak_flops_(setup.peak_flops),
      places_(setup.places),
      metrics_(std::move(metrics)) {}

StatusOr<Report> Report::Open(const Job& job, const Setup& setup, const Inputs& inputs) {
  const fs::path dir = ExpandHome(job.settings.run.dir);
  const ResumePoint& resume_point = *setup.resume_point;
  const int64_t step = resume_point.history.now.step;
  const std::string line = SetupLine(job, setup);
  LS_ASSIGN(MetricsFile metrics,
            resume_point.resumed
                ? MetricsFile::Resume(dir, line, step, ToJson(resume_point.amendment))
                : MetricsFile::Start(dir, line));
  LS_TRY(WriteSettingsFile(dir, job.settings));
  std::string ranks;
  for (const Place& place : setup.places) ranks += ToJson(place) + "\n";
  LS_TRY(WriteText(dir / "ranks.jsonl", ranks));
  Report report(job, setup, std::move(metrics));
  if (job.settings.log.tensorboard) {
    LS_ASSIGN(report.events_, EventFile::Start(dir / "tensorboard", step));
  }
  PrintSetup(job, setup, inputs);
  return report;
}

Status Report::Record(const Line& line) {
  LS_TRY(metrics_.Append(Stamped(line)));
  return events_ ? events_->Add(line) : OkStatus();
}

Line Report::LineOf(const StepRecord& record) {
  const Settings& s = job_.settings;
  const int64_t tokens = record.batch * s.data.seq_len;
  const double tokens_per_s = static_cast<double>(tokens) / record.seconds;
  const double mfu = tokens_per_s * record.flops_share * job_.FlopsPerToken() / peak_flops_;
  Line line = {{"step", record.step},
               {"loss", record.result.loss},
               {"grad_norm", record.result.grad_norm},
               {"lr", record.lr},
               {"tokens", record.tokens},
               {"step_s", record.seconds},
               {"tokens_per_s", tokens_per_s},
               {"mfu", mfu},
               {"peak_bytes", record.peak_bytes},
               {"bytes_within_nodes", record.sent.within_node},
               {"bytes_between_nodes", record.sent.between_nodes}};
  line.update(ModelFields(job_, tokens, record.result));
  if (!s.data.ramp.empty()) line["batch"] = record.batch;
  if (record.padding) line["padding"] = *record.padding;
  if (record.watts)
    line.update({{"watts", *record.watts}, {"joules_per_token", *record.watts / tokens_per_s}});
  if (record.weights_checksum)
    line["weights_checksum"] = absl::StrFormat("%016x", *record.weights_checksum);
  if (record.checked) line["checked"] = true;
  if (!record.slow.empty()) line["slow_ranks"] = NameSlowRanks(record);
  if (record.result.skipped || record.result.outlier) line["skipped"] = true;
  if (record.result.outlier) line["outlier"] = true;
  if (record.rms) {
    line["weight_rms"] = ObjectOf(record.rms->weights);
    line["update_rms"] = ObjectOf(record.rms->updates);
    line["activation_rms"] = ObjectOf(record.rms->activations);
  }
  return line;
}

Status Report::Step(const StepRecord& record) {
  const Line line = LineOf(record);
  PrintProgress(record, line["tokens_per_s"], line["mfu"]);
  if (line.contains("skipped")) {
    Print(Cat("step ", record.step, "  skipped", record.result.outlier ? " as an outlier" : "",
              ": loss ", record.result.loss, ", grad norm ", record.result.grad_norm));
  }
  return Record(line);
}

Status Report::PassedOver(const Position& now) {
  if (!job_.settings.data.Skips(now.step + 1))
    Print(Cat("step ", now.step, "  is the last that data.skip_steps passes over"));
  return Record({{"step", now.step}, {"passed_over", true}, {"tokens", now.tokens}});
}

Line Report::NameSlowRanks(const StepRecord& record) {
  Line list;
  for (const auto& [rank, ratio] : record.slow) {
    const std::string& host = places_[rank].host;
    list.push_back({{"rank", rank}, {"host", host}, {"ratio", std::round(100 * ratio) / 100}});
    if (named_at_.contains(rank) && record.step < named_at_[rank] + kStepsBetweenWarnings) continue;
    named_at_[rank] = record.step;
    Log(absl::StrFormat(
        "warning: at step %d, rank %d on %s is a straggler: its work takes %.2f times the usual",
        record.step, rank, host, ratio));
  }
  return list;
}

StatusOr<std::string> Report::KeepEvidence(const Spike& spike, int64_t step) {
  const fs::path dir = ExpandHome(job_.settings.run.dir);
  const std::string first = absl::StrFormat("spikes/step-%08d", spike.record.step);
  std::string name = first;
  for (int n = 2; Exists(dir / name); ++n) name = Cat(first, "-", n);
  MakeFolder(dir / name).IgnoreError();  // the first write tells
  std::string lines;
  LS_TRY(ForEachMetricsLine(dir, [&](const Json& line, const std::string& text) {
    if (NumberAt(line, "step") > static_cast<double>(step)) lines += text + "\n";
  }));
  LS_TRY(WriteText(dir / name / "metrics.jsonl", lines + LineOf(spike.record).dump() + "\n"));
  LS_TRY(WriteText(dir / name / "batch.jsonl", spike.batch + "\n"));
  return name;
}

Status Report::RolledBack(const Spike& spike, const Position& now) {
  const StepRecord& record = spike.record;
  LS_ASSIGN(const std::string evidence, KeepEvidence(spike, now.step));
  Print(absl::StrFormat(
      "step %d  loss %.4f spikes above the recent %.4f; back to step %d, and on with the next "
      "batch; the evidence is in %s",
      record.step, record.result.loss, spike.usual, now.step, evidence));
  const Line facts = {{"from", record.step},
                      {"spike", record.result.loss},
                      {"usual", spike.usual},
                      {"cursors", ToJson(now.cursors)},
                      {"evidence", evidence}};
  if (events_) LS_TRY(events_->Rewind(now.step));
  return metrics_.Rewind(now.step, Stamped({{"step", now.step}, {"rolled_back", facts}}));
}

Status Report::Validated(int64_t step, const std::optional<Validation>& validation,
                         const std::vector<TaskResult>& tasks) {
  Line line = {{"step", step}};
  if (validation) {
    const Loss& loss = validation->loss;
    Print(absl::StrFormat("step %d  validation loss %.4f over %d tokens%s", step, loss.mean(),
                          loss.tokens, validation->InBitsPerByte()));
    line.update({{"valid_loss", loss.mean()}, {"valid_tokens", loss.tokens}});
    line.update(validation->Details("valid_"));
  }
  for (const TaskResult& task : tasks) Print(Cat("step ", step, "  ", task.Summary()));
  if (!tasks.empty()) line["tasks"] = MetricsOfTasks(tasks);
  return Record(line);
}

Status Report::Save(const Saved& saved) {
  Print(absl::StrFormat("step %d  saved %s; training waited %.2f s", saved.step,
                        HumanBytes(saved.bytes), saved.stall_seconds));
  const Line facts = {{"bytes", saved.bytes},
                      {"background", saved.background},
                      {"stall_s", saved.stall_seconds},
                      {"write_s", saved.write_seconds}};
  return metrics_.Append(Stamped({{"step", saved.step}, {"checkpoint", facts}}));
}

void Report::PrintProgress(const StepRecord& record, double tokens_per_s, double mfu) {
  // The first step also pays for the libraries' start, so it is soon forgotten.
  const double latest = record.seconds / static_cast<double>(record.batch);
  sequence_seconds_ = std::lerp(sequence_seconds_, latest, ++steps_seen_ <= 2 ? 1 : 0.1);
  unreported_seconds_ += record.seconds;
  const int64_t steps = job_.settings.run.steps;
  if (steps_seen_ > 1 && record.step < LastStep(job_.settings.run) &&
      unreported_seconds_ < kSecondsBetweenLines)
    return;
  unreported_seconds_ = 0;
  const double sequences_left = TokensBetween(job_.settings, record.step, steps) /
                                static_cast<double>(job_.settings.data.seq_len);
  Print(
      absl::StrFormat("step %d/%d  %s  grad norm %.3f  lr %.2e  %s tokens/s  MFU %.1f%%  "
                      "%s left",
                      record.step, steps,
                      std::isnan(record.result.loss) && !record.result.skipped
                          ? "no targets"
                          : absl::StrFormat("loss %.4f", record.result.loss),
                      record.result.grad_norm, record.lr, HumanCount(tokens_per_s), 100 * mfu,
                      HumanSeconds(sequence_seconds_ * sequences_left)));
}

}  // namespace lockstep
