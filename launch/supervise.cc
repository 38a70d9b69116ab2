#include "launch/supervise.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>

#include "compiler/job.h"
#include "config/read_settings.h"
#include "config/schema.h"
#include "core/io/file.h"
#include "core/log.h"
#include "core/stopwatch.h"
#include "launch/launcher.h"
#include "parallel/layout/nearest_layout.h"
#include "train/ending.h"
#include "train/history/inherit.h"
#include "train/stop.h"

namespace lockstep {
namespace {

constexpr int kBadInputCode = 2;
constexpr double kSecondsToLeave = 5;  // for a launcher whose ranks were lost
constexpr double kSecondsToProbe = 60;

bool SameHost(const std::string& a, const std::string& b) {
  return a.substr(0, a.find('.')) == b.substr(0, b.find('.'));
}

class Supervisor {
 public:
  Supervisor(const SuperviseOptions& options, Settings asked, Model model, Hosts hosts)
      : options_(options),
        asked_(std::move(asked)),
        model_(std::move(model)),
        dir_(ExpandHome(asked_.run.dir)),
        launcher_(options.launcher),
        hosts_(std::move(hosts)) {}

  Status Run() {
    LS_ASSIGN(const Settings inherited, WithOverrides(asked_, InheritedSettings(asked_)));
    Settings pinned = asked_;
    pinned.data.global_batch = inherited.data.global_batch;
    if (!asked_.parallel.automatic) {
      LS_ASSIGN(const Job job, ResolveJob(pinned, model_, {.ranks = Slots(hosts_)}));
      pinned.data.global_batch = job.settings.data.global_batch;
    } else if (pinned.data.global_batch == 0) {
      pinned.data.global_batch = Slots(hosts_) * asked_.data.micro_batch;
    }
    Refit plan = {pinned, Slots(hosts_)};
    for (int restart = 1;; ++restart) {
      LS_ASSIGN(const Ending ending, Launch(plan));
      if (ending.kind == Ending::kDone) return OkStatus();
      if (ending.kind == Ending::kFailed)
        return Failure("another launch would fail as this one did");
      if (ending.kind == Ending::kStopped || StopSignal() != 0) return Requeue();
      if (restart > options_.restarts)
        return Failure("the job has failed after --restarts ", options_.restarts,
                       ", and stays down");
      DropHosts(ending);
      std::optional<Refit> next = FitToFewerRanks(pinned, model_, Slots(hosts_));
      if (!next)
        return Failure("the hosts that are left hold ", Slots(hosts_),
                       " ranks, which no layout suits");
      plan = *std::move(next);
      const Words changes = Differences(pinned, plan.settings);
      Log(Cat("restart ", restart, " of ", options_.restarts, ", on ", plan.ranks,
              plan.ranks == 1 ? " rank" : " ranks", changes.empty() ? "" : " with ",
              Join(changes, " ")));
    }
  }

 private:
  StatusOr<Ending> Launch(const Refit& plan) {
    Words program = {OwnProgram(), "train"};
    for (const Words& more : {options_.settings, Differences(asked_, plan.settings)})
      program.insert(program.end(), more.begin(), more.end());
    Ending::Remove(dir_);
    // On Ctrl-C a launcher would kill its ranks before they have saved.
    LS_ASSIGN(Process process, Process::Start(launcher_.Command(hosts_, plan.ranks, program),
                                              /*output=*/-1, /*sheltered=*/true));
    const int code = Await(process);
    const std::optional<Ending> ending = Ending::Read(dir_);
    if (ending) return *ending;
    if (code == kBadInputCode) return BadInput("the launch was refused");
    return Ending{code == 0 ? Ending::kDone : Ending::kLost};
  }

  // A file passes a stop on, since a signal would kill ranks that have only just started.
  int Await(Process& process) const {
    std::error_code ignored;
    bool passed_on = false;
    std::optional<int> code;
    while (!(code = process.Wait(0.25))) {
      if (StopSignal() != 0 && !std::exchange(passed_on, true)) {
        std::filesystem::create_directories(dir_, ignored);
        WriteText(StopFileIn(dir_), "").IgnoreError();
      }
      const std::optional<Ending> ending = Ending::Read(dir_);
      if (ending && ending->kind == Ending::kLost && !process.Wait(kSecondsToLeave)) process.End();
    }
    if (passed_on) std::filesystem::remove(StopFileIn(dir_), ignored);
    return *code;
  }

  // A host goes if it no longer answers, has corrupted data, or has lost ranks twice. Suspicion
  // alone never takes the last one.
  void DropHosts(const Ending& ending) {
    const double timeout = asked_.run.timeout_s;
    const Hosts answering = launcher_.Answering(
        hosts_, timeout > 0 ? std::clamp(timeout, 5.0, kSecondsToProbe) : kSecondsToProbe);
    size_t left = answering.size();
    std::erase_if(hosts_, [&](const Host& host) {
      const bool blamed = std::ranges::any_of(
          ending.hosts, [&](const std::string& name) { return SameHost(name, host.name); });
      std::string reason;
      if (std::ranges::count(answering, host.name, &Host::name) == 0) {
        reason = "does not answer";
      } else if (blamed && (ending.kind == Ending::kCorrupt || ++losses_[host.name] > 1) &&
                 left > 1) {
        reason = ending.kind == Ending::kCorrupt ? "has corrupted data" : "has lost ranks twice";
        --left;
      }
      if (!reason.empty()) Log(Cat(host.name, " ", reason, ", and is left out"));
      return !reason.empty();
    });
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
  Hosts hosts_;
  std::map<std::string, int> losses_;  // by host
};

}  // namespace

Status Supervise(const SuperviseOptions& options) {
  if (options.requeue && std::getenv("SLURM_JOB_ID") == nullptr)
    return BadInput("--requeue works only within a Slurm batch job");
  LS_ASSIGN(Settings settings, ReadSettings(options.settings));
  LS_ASSIGN(Model model, ResolveModel(settings.model));
  LS_ASSIGN(Hosts hosts, FindHosts(options.hosts));
  return Supervisor(options, std::move(settings), std::move(model), std::move(hosts)).Run();
}

}  // namespace lockstep
