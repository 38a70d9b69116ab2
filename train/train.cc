#include "train/train.h"

#include <absl/cleanup/cleanup.h>

#include "core/file.h"
#include "core/log.h"
#include "dist/deadline.h"
#include "train/agreement.h"
#include "train/loop.h"
#include "train/run_lock.h"
#include "train/slow_paths.h"
#include "train/start.h"

namespace lockstep {
namespace {

// Only the root holds it.
class FolderLock {
 public:
  FolderLock(const RunSettings& run, const World& world)
      : dir_(ExpandHome(run.dir)), world_(world) {}

  Status Take(bool only_if_it_exists) {
    return world_.OnRoot([&] {
      if (lock_ || (only_if_it_exists && !Exists(dir_))) return OkStatus();
      LS_ASSIGN(lock_, RunLock::Acquire(dir_));
      Ending::Remove(dir_);
      return OkStatus();
    });
  }

 private:
  std::string dir_;
  const World& world_;
  std::unique_ptr<RunLock> lock_;
};

Setup Survey(const Trainer& trainer, const Cluster& cluster, const Beginning& beginning) {
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  Setup setup{
      .device_name = device.name(),
      .peak_flops =
          static_cast<double>(world.Sum(static_cast<int64_t>(device.PeakFlops() / 1e6))) * 1e6,
      .planned_bytes = world.Max(trainer.program().arena_bytes),
      .offloaded_bytes = world.Max(trainer.program().store_bytes),
      .beginning = beginning,
      .places = cluster.places};
  for (const int64_t bytes : trainer.program().bytes_by_role)
    setup.bytes_by_role.push_back(world.Max(bytes));
  for (const LogicalTensor& tensor : trainer.state().tensors) setup.parameters += tensor.size();
  return setup;
}

// Leaves word in the run's folder, and turns the ending into the command's status.
Status Conclude(const StatusOr<Ending>& result, const std::string& dir, const World& world) {
  const Ending ending =
      result.ok() ? *result : Ending{Ending::kFailed, std::string(result.status().message())};
  Status written = world.OnRoot([&] { return ending.Write(dir); });
  LS_TRY(result.status());
  if (ending.kind == Ending::kCorrupt) return Failure(ending.message);
  if (ending.kind == Ending::kStopped && world.is_root()) Print(ending.message);
  return written;
}

Status TrainWatched(const Job& job, const Cluster& cluster, Watchdog& watchdog) {
  const Settings& settings = job.settings;
  const World& world = cluster.world;
  LS_ASSIGN(Inputs inputs, world.Agree(Inputs::Open(job, world.rank())));
  LS_TRY(CheckSameFiles(job.model, inputs, world));

  // A folder is made only for a job that will run.
  FolderLock lock(settings.run, world);
  LS_TRY(lock.Take(/*only_if_it_exists=*/true));
  LS_ASSIGN(const auto trainer, Trainer::Create(job, *cluster.device, world));
  watchdog.Follow([&] { return trainer->executor().Position(); });
  const absl::Cleanup let_go = [&] { watchdog.Follow(nullptr); };
  watchdog.EnterSlow("loading weights");
  LS_ASSIGN(Beginning beginning, Begin(*trainer, world));
  if (beginning.progress.step >= LastStep(settings.run)) {
    const Ending ending = {Ending::kDone,
                           Cat(settings.run.dir, " is at step ", beginning.progress.step,
                               "; run.steps and run.stop_after leave nothing to do")};
    if (world.is_root()) {
      Print(ending.message);
      ending.Write(ExpandHome(settings.run.dir)).IgnoreError();  // a branch may have no folder
    }
    return OkStatus();
  }
  for (const std::string& note : inputs.train.blend().Adopt(beginning.progress.cursors)) {
    if (world.is_root()) Log(note);
  }
  LS_TRY(lock.Take(/*only_if_it_exists=*/false));

  std::optional<Report> report;
  const auto on_save = [&](const Saved& saved) {
    return world.OnRoot([&] { return report->Save(saved); });
  };
  LS_ASSIGN(const auto saves, Saves::Create(*trainer, world, on_save));
  const Setup setup = Survey(*trainer, cluster, beginning);
  LS_TRY(world.OnRoot([&] {
    NameSlowPaths(job, trainer->program());
    LS_ASSIGN(report, Report::Open(job, setup, inputs.train.blend()));
    return OkStatus();
  }));
  const Run run = {settings, world, cluster, *trainer, inputs, *saves, watchdog, report};
  return Conclude(Loop(run, beginning.progress), ExpandHome(settings.run.dir), world);
}

}  // namespace

Status Train(const Settings& settings, const World& launched) {
  std::optional<Deadline> deadline(std::in_place, settings.run.timeout_s,
                                   "all ranks to open their devices");
  LS_ASSIGN(const Start start, StartJob(settings, launched));
  const std::string dir = ExpandHome(settings.run.dir);
  Watchdog watchdog(start.cluster.world, settings.run.timeout_s, [&](const Diagnosis& diagnosis) {
    // Both sides of a cut link may report.
    if (!Ending::Read(dir))
      Ending{Ending::kLost, diagnosis.report, diagnosis.hosts}.Write(dir).IgnoreError();
  });
  deadline.reset();
  return TrainWatched(start.job, start.cluster, watchdog);
}

}  // namespace lockstep
