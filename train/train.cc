#include "train/train.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>

#include "config/phases.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "core/log.h"
#include "dist/watchdog/deadline.h"
#include "model/sizes.h"
#include "train/agreement.h"
#include "train/history/inherit.h"
#include "train/history/platform.h"
#include "train/loop.h"
#include "train/start.h"

namespace lockstep {
namespace {

bool DependsOnOutset(const Settings& s) {
  return s.run.tokens || !s.phases.empty() || !s.optimizer.earlier_groups.empty();
}

Setup SetupOf(const Trainer& trainer, const Cluster& cluster, const ResumePoint& resume_point) {
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  Setup setup{
      .device_name = device.name(),
      .peak_flops =
          static_cast<double>(world.Sum(static_cast<int64_t>(device.PeakFlops() / 1e6))) * 1e6,
      .parameters = ParameterCounts::Of(trainer.job().model).all,
      .planned_bytes = world.Max(trainer.program().arena_bytes),
      .offloaded_bytes = world.Max(trainer.program().store_bytes),
      .resume_point = &resume_point,
      .places = cluster.places};
  for (const int64_t bytes : trainer.program().bytes_by_role)
    setup.bytes_by_role.push_back(world.Max(bytes));
  return setup;
}

// Writes ending.json, and turns the ending into the command's status.
Status Conclude(const StatusOr<Ending>& result, const RunFolder& folder, const World& world) {
  const Ending ending =
      result.ok() ? *result : Ending{Ending::kFailed, std::string(result.status().message())};
  Status written = world.OnRoot([&] {
    LS_TRY(folder.Check());
    return ending.Write(folder.dir());
  });
  LS_TRY(result.status());
  if (ending.kind == Ending::kCorrupt) return Failure(ending.message);
  if (ending.kind == Ending::kStopped && world.is_root()) Print(ending.message);
  return written;
}

// Ends a launch that finds the run at its last step, or past it.
Status NothingToDo(const Settings& settings, const ResumePoint& resume_point,
                   const RunFolder& folder) {
  const std::vector<std::string>& unmet = resume_point.amendment.training;
  const std::string state = Cat(settings.run.dir, " is at step ", resume_point.history.now.step);
  const char* length = settings.run.tokens ? "run.tokens" : "run.steps";
  if (!unmet.empty()) {
    return BadInput("run.dir ", state, ", so no step is left for the change of ", Join(unmet),
                    "; for a new run set another run.dir, or to go on with this one, raise ",
                    LastStep(settings.run) < settings.run.steps ? "run.stop_after" : length);
  }
  const Ending ending = {Ending::kDone,
                         Cat(state, "; ", length, " and run.stop_after leave nothing to do")};
  Print(ending.message);
  ending.Write(folder.dir()).IgnoreError();  // a branch may have no folder
  return OkStatus();
}

// Marks the checkpoints that this launch must not let anyone prune.
Status KeepLandmarks(const ResumePoint& resume_point, const Settings& settings,
                     const CheckpointDir& checkpoints) {
  const RunHistory& history = resume_point.history;
  // A source that we may not write to is left to its owner.
  if (!resume_point.resumed && !history.origin.checkpoint.empty())
    KeepAsSource(history.origin.checkpoint, settings).IgnoreError();
  if (resume_point.was_finished)
    LS_TRY(KeepForGood(checkpoints.PathOf(history.now.step),
                       "the run's final model, before it went on"));
  if (resume_point.resumed && EndOfPhase(settings, history.now.step) == history.now.step)
    LS_TRY(KeepForGood(checkpoints.PathOf(history.now.step), "the end of a phase"));
  // On other data, no loss will tell whether the run has recovered.
  const LossTrend& losses = history.now.losses;
  const std::string sound = checkpoints.PathOf(history.saves.sound);
  if (losses.risen && losses.since != history.DataSince() && Exists(sound))
    LS_TRY(KeepForGood(sound, "the last save before the loss rose"));
  return OkStatus();
}

// Whether a launch must choose its settings again, for the step at which the run now stands.
enum class Next { kEnd, kRelaunch };

StatusOr<Next> TrainWatched(const Start& start, const FindEncoder& find_encoder,
                            Watchdog& watchdog) {
  const Job& job = start.job;
  const Cluster& cluster = start.cluster;
  const Settings& settings = job.settings;
  const World& world = cluster.world;
  LS_ASSIGN(Inputs inputs, Inputs::Open(job, &world));
  LS_TRY(CheckSameFiles(job.model, inputs, world));
  LS_ASSIGN(TaskSuite tasks, TaskSuite::Read(job, world));

  // A folder is made only for a job that will run.
  RunFolder folder(ExpandHome(settings.run.dir), world);
  LS_TRY(folder.Lock(/*only_if_it_exists=*/true));
  LS_ASSIGN(const auto trainer,
            Trainer::Create(job, *cluster.device, world, {}, start.connections));
  watchdog.Follow([&] { return trainer->executor().Whereabouts(); });
  const absl::Cleanup let_go = [&] { watchdog.Follow(nullptr); };
  watchdog.EnterSlow("loading weights");
  LS_ASSIGN(ResumePoint resume_point, Begin(*trainer, inputs, world));
  RunHistory& history = resume_point.history;
  // The checkpoint that the settings were chosen for may have been set aside as damaged.
  if (DependsOnOutset(settings) && history.now.step != settings.run.outset.step)
    return Next::kRelaunch;
  if (history.now.step >= LastStep(settings.run)) {
    LS_TRY(world.OnRoot([&] { return NothingToDo(settings, resume_point, folder); }));
    return Next::kEnd;
  }
  LS_TRY(AmendPlatform(job, *cluster.device, world, history, resume_point.amendment));
  std::optional<Validator> validator;
  if (inputs.valid) {
    LS_ASSIGN(validator, Validator::Open(job, *inputs.valid, resume_point.tokenizer, world));
  }
  if (!tasks.empty()) watchdog.EnterSlow("tokenizing the tasks");
  LS_TRY(tasks.Tokenize(job, find_encoder, resume_point.tokenizer));
  LS_TRY(folder.Lock(/*only_if_it_exists=*/false));

  std::optional<Report> report;
  const auto on_save = [&](const Saved& saved) {
    return world.OnRoot([&] { return report->Save(saved); });
  };
  Saves saves(*trainer, folder, history, world, on_save);
  LS_TRY(saves.Open(resume_point.tokenizer));
  const Setup setup = SetupOf(*trainer, cluster, resume_point);
  LS_TRY(world.OnRoot([&] {
    for (const std::string& line : SlowPaths(trainer->program(), job.hardware.target)) Log(line);
    LS_ASSIGN(report, Report::Open(job, setup, inputs));
    Ending::Remove(folder.dir());
    LS_TRY(KeepLandmarks(resume_point, settings, folder.checkpoints()));
    return history.Write(folder.dir());
  }));
  const Run run = {cluster, *trainer, inputs, validator, tasks,
                   history, folder,   saves,  watchdog,  report};
  const StatusOr<Ending> ending = Loop(run);
  if (ending.ok() && ending->kind == Ending::kDone && history.now.step < LastStep(settings.run))
    return Next::kRelaunch;
  LS_TRY(Conclude(ending, folder, world));
  return Next::kEnd;
}

// The root alone reads the run's folder.
StatusOr<Start> StartWithInherited(Settings asked, const World& world, bool is_relaunch) {
  const Manifest outset = world.is_root() ? ManifestOfOutset(asked) : Manifest();
  asked.optimizer.earlier_groups = EarlierGroups(world.Broadcast(outset.history));
  if (DependsOnOutset(asked)) {
    asked.run.outset = {world.Max(outset.progress.step), world.Max(outset.progress.tokens)};
    asked = InPhaseOfLaunch(asked);
  }
  const std::vector<std::string> words =
      absl::StrSplit(world.Broadcast(world.is_root() ? Join(InheritedSettings(asked), "\n") : ""),
                     '\n', absl::SkipEmpty());
  LS_ASSIGN(const Settings settings, WithOverrides(asked, words));
  StatusOr<Start> start = StartJob(settings, world, /*connects=*/true);
  if (start.ok() && !is_relaunch) LS_TRY(CheckLaterPhases(settings, *start));
  const std::string message(start.status().message());
  if (settings.data.global_batch == asked.data.global_batch ||
      message.find("data.global_batch") == std::string::npos)
    return start;
  return BadInput(message, "; that batch is the run's own, unless you set data.global_batch");
}

StatusOr<Next> TrainOnePhase(const Settings& settings, const FindEncoder& find_encoder,
                             const World& launched, bool is_relaunch) {
  std::optional<Deadline> deadline(std::in_place, settings.run.timeout_s,
                                   "all ranks to open their devices");
  const Pin source = launched.is_root() ? PinSource(settings) : Pin();
  LS_ASSIGN(const Start start, StartWithInherited(settings, launched, is_relaunch));
  const std::string dir = ExpandHome(settings.run.dir);
  Watchdog watchdog(start.cluster.world, settings.run.timeout_s, [&](const Diagnosis& diagnosis) {
    // Both sides of a cut link may report.
    if (Ending::Read(dir).value_or(Ending()).kind == Ending::kLost) return;
    Ending{Ending::kLost, diagnosis.report, diagnosis.hosts}.Write(dir).IgnoreError();
    WriteText(dir + "/last-collectives.txt", diagnosis.collectives).IgnoreError();
  });
  deadline.reset();
  return TrainWatched(start, find_encoder, watchdog);
}

}  // namespace

// Each phase resumes from a checkpoint of the one before, so it is exactly a resume by hand.
Status Train(const Settings& settings, const FindEncoder& find_encoder, const World& launched) {
  for (bool is_relaunch = false;; is_relaunch = true) {
    LS_ASSIGN(const Next next, TrainOnePhase(settings, find_encoder, launched, is_relaunch));
    if (next == Next::kEnd) return OkStatus();
  }
}

}  // namespace lockstep
