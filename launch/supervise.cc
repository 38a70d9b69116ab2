#include "launch/supervise.h"

#include <csignal>
#include <filesystem>

#include "checkpoint/checkpoint_dir.h"
#include "compiler/job.h"
#include "config/read_settings.h"
#include "config/schema.h"
#include "core/io/file.h"
#include "core/log.h"
#include "core/stopwatch.h"
#include "launch/host_pool.h"
#include "parallel/layout/nearest_layout.h"
#include "train/ending.h"
#include "train/history/inherit.h"
#include "train/run_folder.h"
#include "train/stop.h"

namespace lockstep {
namespace {

constexpr int kBadInputCode = 2;
constexpr double kSecondsToLeave = 5;  // for a launcher whose ranks were lost

class Supervisor {
 public:
  Supervisor(const SuperviseOptions& options, Settings asked, Model model, Hosts hosts)
      : options_(options),
        asked_(std::move(asked)),
        model_(std::move(model)),
        dir_(ExpandHome(asked_.run.dir)),
        launcher_(options.launcher),
        pool_(launcher_, std::move(hosts), options.spares, asked_.run) {}

  Status Run() {
    LS_ASSIGN(const Settings inherited, WithOverrides(asked_, InheritedSettings(asked_)));
    Settings pinned = asked_;
    pinned.data.global_batch = inherited.data.global_batch;
    pinned.run.reproducible = inherited.run.reproducible;
    if (!asked_.parallel.automatic) {
      LS_ASSIGN(const Job job, ResolveJob(pinned, model_, {.ranks = pool_.ranks()}));
      pinned.data.global_batch = job.settings.data.global_batch;
    } else if (pinned.data.global_batch == 0) {
      pinned.data.global_batch = pool_.ranks() * asked_.data.micro_batch;
    }
    Refit plan = {pinned, pool_.ranks()};
    for (int restart = 1;; ++restart) {
      const int64_t saved = NewestSave();
      const StatusOr<Ending> ending = Launch(plan);
      // One host's missing GPU or mount makes a launch refuse to start.
      if (!ending.ok() && !pool_.DropUnfit()) return ending.status();
      if (ending.ok() && ending->kind == Ending::kDone) return OkStatus();
      if (ending.ok() && ending->kind == Ending::kFailed)
        return Failure("another launch would fail as this one did");
      if ((ending.ok() && ending->kind == Ending::kStopped) || StopSignal() != 0) return Requeue();
      if (NewestSave() > saved) restart = 1;
      if (restart > options_.restarts)
        return Failure("the job has failed after --restarts ", options_.restarts,
                       ", and stays down");
      if (ending.ok()) pool_.DropAfter(*ending);
      std::optional<Refit> next = FitToFewerRanks(pinned, model_, pool_.ranks());
      if (!next)
        return Failure("the hosts that are left hold ", pool_.ranks(),
                       " ranks, which no layout suits");
      if (next->ranks < options_.min_ranks)
        return Failure("the hosts that are left would run fewer ranks than --min-ranks ",
                       options_.min_ranks);
      plan = *std::move(next);
      const Words changes = Differences(pinned, plan.settings);
      Log(Cat("restart ", restart, " of ", options_.restarts, ", on ", plan.ranks,
              plan.ranks == 1 ? " rank" : " ranks", changes.empty() ? "" : " with ",
              Join(changes, " ")));
    }
  }

 private:
  int64_t NewestSave() const {
    const std::vector<int64_t> steps = CheckpointDir(dir_).Steps().value_or(std::vector<int64_t>());
    return steps.empty() ? 0 : steps[0];
  }

  StatusOr<Ending> Launch(const Refit& plan) {
    Words program = {OwnProgram(), "train"};
    for (const Words& more : {options_.settings, Differences(asked_, plan.settings)})
      program.insert(program.end(), more.begin(), more.end());
    Ending::Remove(dir_);
    const Words command =
        launcher_.Command(pool_.hosts(), plan.ranks, launcher_.WithGrace(program));
    // On Ctrl-C a launcher would kill its ranks before they have saved.
    LS_ASSIGN(Process process, Process::Start(command, /*output=*/-1, /*sheltered=*/true));
    const int code = Await(process, plan.ranks);
    // NFS remembers that the file was missing until its folder is opened again.
    std::error_code ignored;
    const std::filesystem::directory_iterator opened(dir_, ignored);
    if (const std::optional<Ending> ending = Ending::Read(dir_)) return *ending;
    if (code == kBadInputCode) return BadInput("the launch was refused");
    if (code == 0) {
      // Only the run can say that it is done, which takes a folder to say it in.
      Log(Cat("the launcher succeeded, but ", dir_, " has no ending.json"));
      std::filesystem::create_directories(dir_, ignored);
    }
    return Ending{Ending::kLost};
  }

  // A file passes a stop on, since a signal would kill ranks that have only just started.
  int Await(Process& process, int ranks) const {
    std::error_code ignored;
    bool passed_on = false;
    std::optional<int> code;
    std::string heartbeat;
    Stopwatch quiet;
    while (!(code = process.Wait(0.25))) {
      if (StopSignal() != 0 && !std::exchange(passed_on, true)) {
        std::filesystem::create_directories(dir_, ignored);
        WriteText(StopFileIn(dir_), "").IgnoreError();
      }
      const std::optional<Ending> ending = Ending::Read(dir_);
      if (ending && ending->kind == Ending::kLost && !process.Wait(kSecondsToLeave)) process.End();
      // If no rank is left to report a lost host, mpirun waits for it for a quarter of an hour.
      const std::string now = RunFolder::Heartbeat(dir_);
      if (std::exchange(heartbeat, now) != now) quiet = {};
      if (asked_.run.timeout_s == 0 || quiet.seconds() < asked_.run.timeout_s) continue;
      if (!pool_.Answer(ranks)) process.End();
      quiet = {};
    }
    if (passed_on) std::filesystem::remove(StopFileIn(dir_), ignored);
    return *code;
  }

  // SIGTERM is Slurm's own doing: a cancelled job stays so, and a preempted one it requeues itself.
  Status Requeue() const {
    const char* job = std::getenv("SLURM_JOB_ID");
    if (!options_.requeue || StopSignal() == SIGTERM || StopSignal() == SIGINT) return OkStatus();
    Log(Cat("requeueing job ", job));
    const Status status = OutputOf({"scontrol", "requeue", job}, 300).status();
    return StopSignal() == SIGTERM ? OkStatus() : status;  // which ends scontrol too
  }

  const SuperviseOptions& options_;
  Settings asked_;
  Model model_;
  std::string dir_;
  Launcher launcher_;
  HostPool pool_;
};

}  // namespace

Status Supervise(const SuperviseOptions& options) {
  if (options.requeue && std::getenv("SLURM_JOB_ID") == nullptr)
    return BadInput("--requeue works only within a Slurm batch job");
  LS_ASSIGN(Settings settings, ReadSettings(options.settings));
  LS_ASSIGN(Model model, ResolveModel(settings.model));
  LS_ASSIGN(Hosts hosts, FindHosts(options.hosts));
  if (options.spares >= std::ssize(hosts))
    return BadInput("--spares ", options.spares, " leaves none of the ", hosts.size(),
                    " hosts to train on");
  return Supervisor(options, std::move(settings), std::move(model), std::move(hosts)).Run();
}

}  // namespace lockstep
