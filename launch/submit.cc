#include "launch/submit.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "checkpoint/checkpoint_dir.h"
#include "config/phases.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "plan/search.h"
#include "train/history/inherit.h"
#include "train/resume.h"
#include "train/tasks/task_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The source of a branch may be yet to come, as when one job waits for another.
Status CheckRun(Job job) {
  LS_ASSIGN(const Inputs inputs, Inputs::Open(job));
  LS_TRY(ReadTaskFiles(job.settings.eval.tasks).status());
  std::string& source = job.settings.checkpoint.from;
  if (!source.empty() && !FindCheckpoint(source).ok()) source.clear();
  return PreviewResumePoint(job, inputs).status();
}

// Without plan.cluster the GPUs are unknown, and only a job that the largest could not hold is
// refused.
Status CheckFits(const Job& job) {
  constexpr double kLargestGpuGib = 288;
  const bool known = !job.settings.plan.cluster.empty();
  if (!known && job.device() == DeviceKind::kCpu) return OkStatus();
  LS_ASSIGN(ClusterSpec spec, ClusterOf(job.settings));
  if (!known) {
    spec.memory_gib = kLargestGpuGib;
    spec.host_memory_gib = INFINITY;
  }
  Job on_cluster = job;
  if (spec.kind == job.device()) on_cluster.hardware.target = spec.target();
  const Plan plan = MakePlan(on_cluster, spec, Detail::kQuick);
  if (plan.fits) return OkStatus();
  return BadInput(
      "the job does not fit ", known ? spec.name : "any GPU", ": a rank needs ",
      HumanBytes(plan.largest().total()),
      plan.largest().offloaded > 0 ? " and offloads " + HumanBytes(plan.largest().offloaded) : "",
      "; `lockstep plan --search` with plan.gpus=", job.mesh.ranks(), " lists the layouts that do");
}

StatusOr<Job> JobThatFits(const Settings& settings, const Model& model, const Hardware& hardware) {
  if (settings.parallel.automatic) {
    LS_ASSIGN(const ClusterSpec spec, ClusterOf(settings));
    LS_ASSIGN(const auto plans, SearchLayouts(settings, model, hardware, spec));
    return plans[0].job;
  }
  LS_ASSIGN(Job job, ResolveJob(settings, model, hardware));
  LS_TRY(CheckFits(job));
  return job;
}

// Checks all that can be known without the nodes.
Status CheckJob(const Settings& asked, const SubmitOptions& o) {
  LS_ASSIGN(const Settings settings, SettingsOfNextLaunch(asked));
  const bool cuda = o.gpus_per_node > 0 && settings.run.device != DeviceChoice::kCpu;
  if (cuda && o.RanksPerNode() > o.gpus_per_node)
    return BadInput(
        "--ranks-per-node is more than --gpus-per-node; each rank needs a GPU of its own");
  LS_ASSIGN(const Model model, ResolveModel(settings.model));
  const Hardware hardware = {Target(cuda ? DeviceKind::kCuda : DeviceKind::kCpu),
                             o.nodes * o.RanksPerNode(), o.RanksPerNode()};
  LS_ASSIGN(const Job job, JobThatFits(settings, model, hardware));
  LS_TRY(CheckEachLaterPhase(settings, job.settings.data.global_batch, [&](const Settings& phase) {
    return JobThatFits(phase, model, hardware).status();
  }));
  return CheckRun(job);
}

// Parses Slurm's MINUTES[:SECONDS], HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]], or 0.
int64_t SecondsOf(const std::string& time) {
  const std::vector<std::string> fields = absl::StrSplit(time, absl::ByAnyChar("-:"));
  constexpr std::array<int64_t, 4> kUnits = {86400, 3600, 60, 1};
  size_t unit = fields.size() == 3 ? 1 : 2;
  if (time.find('-') != std::string::npos) unit = 0;
  int64_t seconds = 0;
  for (const std::string& field : fields) {
    int count = 0;
    if (unit == kUnits.size() || !absl::SimpleAtoi(field, &count)) return 0;
    seconds += count * kUnits[unit++];
  }
  return seconds;
}

StatusOr<int64_t> WarningSeconds(const SubmitOptions& o) {
  constexpr int64_t kUsual = 300;
  const int64_t limit = SecondsOf(o.time);
  if (o.warning_s == 0) return limit > 0 ? std::clamp<int64_t>(limit / 4, 1, kUsual) : kUsual;
  if (limit == 0 || o.warning_s < limit) return o.warning_s;
  return BadInput("--warning ", o.warning_s, " leaves nothing of --time ", o.time, " to train in");
}

bool IsPlain(const std::string& word) {
  return !word.empty() && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_./=:,@%+").find(c) != std::string::npos;
  });
}

std::string ForShell(const std::string& word) {
  return IsPlain(word) ? word : Cat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

// Quotes a word for an #SBATCH line, which has no way to write backslashes or control characters.
StatusOr<std::string> ForSbatch(const std::string& word) {
  if (std::ranges::any_of(word, [](char c) { return c == '\\' || absl::ascii_iscntrl(c); }))
    return BadInput("Slurm cannot take a backslash or a control character, as in ", word);
  return IsPlain(word) ? word : Cat('"', absl::StrReplaceAll(word, {{"\"", "\\\""}}), '"');
}

StatusOr<std::string> Directives(const SubmitOptions& o, const fs::path& dir) {
  LS_ASSIGN(const int64_t warning, WarningSeconds(o));
  const auto unless_zero = [](int n) { return n > 0 ? Cat(n) : ""; };
  const std::vector<std::pair<const char*, std::string>> values = {
      {"job-name", o.name.empty() ? dir.filename().string() : o.name},
      {"account", o.account},
      {"partition", o.partition},
      {"time", o.time},
      {"nodes", Cat(o.nodes + o.spares)},
      {"ntasks-per-node", Cat(o.RanksPerNode())},
      {"gpus-per-node", unless_zero(o.gpus_per_node)},
      {"cpus-per-task", unless_zero(o.cpus_per_rank)},
      {"output", absl::StrReplaceAll(dir.string(), {{"%", "%%"}}) + "/slurm-%j.log"},
      {"open-mode", "append"},
      {"signal", Cat("B:USR1@", warning)}};
  std::string text;
  for (const auto& [name, value] : values) {
    LS_ASSIGN(const std::string quoted, ForSbatch(value));
    if (!value.empty()) text += Cat("#SBATCH --", name, "=", quoted, "\n");
  }
  text += "#SBATCH --requeue\n#SBATCH --no-kill\n";
  if (o.cpus_per_rank == 0) text += "#SBATCH --exclusive\n";
  // A whole node's memory does not come with its cores.
  const auto sets_memory = [](const std::string& word) {
    return word.starts_with("--mem") && !word.starts_with("--mem-bind");
  };
  if (o.cpus_per_rank == 0 && std::ranges::none_of(o.extra, sets_memory))
    text += "#SBATCH --mem=0\n";
  for (size_t i = 0; i < o.extra.size(); ++i) {
    LS_ASSIGN(const std::string quoted, ForSbatch(o.extra[i]));
    const bool takes_next = i + 1 < o.extra.size() && !o.extra[i + 1].starts_with("-");
    text += Cat(text.ends_with("\n") ? "#SBATCH " : "", quoted, takes_next ? " " : "\n");
  }
  return text;
}

StatusOr<std::string> Script(const SubmitOptions& o, const Settings& settings,
                             const fs::path& dir) {
  LS_ASSIGN(const std::string directives, Directives(o, dir));
  const std::string cores = o.cpus_per_rank > 0
                                ? Cat("--cpus-per-task=", o.cpus_per_rank, " --cpu-bind=cores")
                                : "--cpu-bind=none";
  return Cat("#!/bin/bash\n", directives, R"(
# Load modules and set NCCL's variables here.

cd )",
             ForShell(fs::current_path()), R"( || exit

# The job keeps its settings, whatever becomes of the recipe while it waits or is requeued.
settings=)",
             ForShell(dir), R"(/job-$SLURM_JOB_ID.toml
cat > "$settings" <<'END_OF_SETTINGS' || exit
)",
             GivenToToml(settings), R"(END_OF_SETTINGS

# The supervisor turns the signal into a saved stop and a requeue, and restarts on the nodes that
# survive a failure. Every rank sees all GPUs of its node, as NCCL needs for NVLink; it takes one,
# and moves to the cores near it among those that it was given.
exec )",
             ForShell(OwnProgram()), " supervise \"$settings\" --requeue --restarts ", o.restarts,
             o.spares > 0 ? Cat(" --spares ", o.spares) : "",
             o.min_ranks > 1 ? Cat(" --min-ranks ", o.min_ranks) : "", " \\\n  -- srun ",
             ForShell("--mpi=" + o.mpi), " --kill-on-bad-exit ", cores,
             o.gpus_per_node > 0 ? " --gpu-bind=none" : "");
}

}  // namespace

StatusOr<Submission> Submit(const SubmitOptions& options) {
  LS_ASSIGN(const Settings settings, ReadSettings(options.settings));
  LS_TRY(CheckJob(settings, options));
  const fs::path dir =
      (fs::absolute(ExpandHome(settings.run.dir)) / "").lexically_normal().parent_path();
  LS_ASSIGN(std::string script, Script(options, settings, dir));
  if (options.dry_run) return Submission{script};

  LS_TRY(MakeFolder(dir, "run.dir"));
  // An existing script that differs may hold the user's edits.
  std::string path = dir / "job.sbatch";
  for (int n = 1; Exists(path) && ReadText(path, 2 * kMaxTomlBytes).value_or("") != script + "\n";
       ++n)
    path = dir / Cat("job.", n, ".sbatch");
  LS_TRY(WriteText(path, script + "\n"));
  // A run that is named for its newest checkpoint will have one when the job starts.
  if (const std::string source = ExpandHome(settings.checkpoint.from);
      !source.empty() && !CheckpointId(source).empty())
    KeepAsSource(source, settings).IgnoreError();
  const StatusOr<std::string> answer = OutputOf({"sbatch", "--parsable", path}, 300);
  if (!answer.ok()) return BadInput(answer.status().message(), "; the script is ", path);
  // Any warnings come first, and then JOB or JOB;CLUSTER.
  const size_t last = answer->find_last_of(" \n") + 1;
  const std::string job = answer->substr(last, answer->find(';', last) - last);
  return Submission{Cat(answer->substr(0, answer->rfind('\n') + 1), "Submitted batch job ", job,
                        "\nscript  ", path, "\nlog     ", dir.string(), "/slurm-*.log"),
                    job};
}

}  // namespace lockstep
