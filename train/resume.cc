#include "train/resume.h"

#include <absl/strings/str_split.h>

#include <algorithm>

#include "checkpoint/checkpoint_dir.h"
#include "checkpoint/restore.h"
#include "config/schema.h"
#include "core/log.h"
#include "train/history/past.h"
#include "train/inputs.h"
#include "train/teacher_checks.h"

namespace lockstep {
namespace {

// An optimizer needs its own state: Muon leaves no second moments, and its momentum is not AdamW's
// first moment.
Status CheckSameOptimizer(const Checkpoint& checkpoint, const Settings& settings) {
  if (std::ranges::all_of(checkpoint.manifest().arrays, &Array::is_weights)) {
    return BadInput(checkpoint.folder(),
                    " holds weights alone, as an average does; to train from "
                    "them, branch with checkpoint.from and checkpoint.with_optimizer=false");
  }
  LS_ASSIGN(const Settings saved, ParseSavedSettings(checkpoint.manifest(), checkpoint.folder()));
  if (saved.optimizer.name == settings.optimizer.name) return OkStatus();
  return BadInput(
      "optimizer.name was ", ValueOf(saved, "optimizer.name"), " in ", checkpoint.folder(),
      "; to change it, branch with checkpoint.from and checkpoint.with_optimizer=false");
}

// Only the root looks, and only it gets the recorded history.
StatusOr<Candidates> AgreeOnCandidates(const Settings& settings, const World& world) {
  LS_ASSIGN(Candidates candidates,
            world.Agree(world.is_root() ? FindCandidates(settings) : Candidates()));
  candidates.own = world.Any(candidates.own);
  constexpr std::string_view kNoPathHasIt("\0", 1);
  candidates.folders = absl::StrSplit(world.Broadcast(Join(candidates.folders, kNoPathHasIt)), '\0',
                                      absl::SkipEmpty());
  return candidates;
}

// A Vetting sees a checkpoint before its tensors are read, or null before weights are drawn.
using Vetting = std::function<Status(const Checkpoint*)>;

Status Load(const std::string& folder, bool is_branch, const Vetting& vet, Trainer& trainer,
            const World& world) {
  const bool with_optimizer = !is_branch || trainer.job().settings.checkpoint.with_optimizer;
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(folder, world));
  LS_TRY(CheckSameModel(checkpoint, trainer.job().model, is_branch));
  if (with_optimizer) LS_TRY(CheckSameOptimizer(checkpoint, trainer.job().settings));
  // Damage that the vetting finds is the data's, and no reason to try an older checkpoint.
  if (const Status vetted = vet(&checkpoint); !vetted.ok())
    return absl::IsDataLoss(vetted) ? BadInput(vetted.message()) : vetted;
  return trainer.Restore(checkpoint, with_optimizer);
}

StatusOr<std::string> Initialize(Trainer& trainer) {
  LS_TRY(trainer.Initialize());
  return trainer.pretrained() ? "its own weights" : "random weights";
}

// Loads the first whole candidate. Nothing is renamed unless one is found. Returns whence the
// weights are.
StatusOr<std::string> LoadFirst(const Candidates& candidates, const Vetting& vet, Trainer& trainer,
                                const World& world) {
  if (candidates.folders.empty()) {
    LS_TRY(vet(nullptr));
    return Initialize(trainer);
  }
  std::vector<std::string> faults;
  for (const std::string& folder : candidates.folders) {
    const Status loaded = Load(folder, !candidates.own, vet, trainer, world);
    if (candidates.own && absl::IsDataLoss(loaded)) {
      faults.emplace_back(loaded.message());
      continue;
    }
    LS_TRY(loaded);
    LS_TRY(world.OnRoot([&] {
      for (size_t i = 0; i < faults.size(); ++i) {
        LS_ASSIGN(const std::string aside, SetAside(candidates.folders[i], "damaged"));
        Log(Cat("warning: ", faults[i], "; that checkpoint is set aside as ", aside));
      }
      return OkStatus();
    }));
    return "weights of " + folder;
  }
  return Damaged("no checkpoint of the run is whole: ", Join(faults, "; "),
                 "; to start afresh, set another run.dir");
}

// All of a ResumePoint but its weights.
StatusOr<ResumePoint> Vet(const Candidates& candidates, const std::string& folder,
                          const Manifest* manifest, const Job& job, const Inputs& inputs) {
  ResumePoint resume_point = {.resumed = candidates.own};
  RunHistory& history = resume_point.history;
  LS_ASSIGN(history, PastOf(candidates, folder, manifest, job));
  if (candidates.own) {
    LS_TRY(CheckSameOrigin(history, job));
    LS_ASSIGN(const Settings then, history.SettingsOf(history.now.step));
    resume_point.was_finished = history.now.step >= then.run.steps;
  }
  const Stage::Cause cause = candidates.own        ? Stage::kResume
                             : manifest != nullptr ? Stage::kBranch
                                                   : Stage::kStart;
  LS_ASSIGN(resume_point.amendment, Amend(history, cause, job, inputs));
  if (const auto& recorded = candidates.recorded; candidates.own && recorded &&
                                                  recorded->saves.last > history.now.step &&
                                                  folder == candidates.folders[0]) {
    resume_point.amendment.notes.push_back(Cat("warning: the save of step ", recorded->saves.last,
                                               " is no longer there, so the run goes on from step ",
                                               history.now.step));
  }
  LS_ASSIGN(resume_point.tokenizer, ChooseTokenizer(job, inputs, folder, manifest, candidates.own));
  LS_TRY(CheckTeacher(job, inputs, resume_point.tokenizer));
  LS_ASSIGN(resume_point.forecast, Forecast::Of(job, inputs, history, resume_point.tokenizer));
  return resume_point;
}

}  // namespace

StatusOr<ResumePoint> Begin(Trainer& trainer, Inputs& inputs, const World& world) {
  const Job& job = trainer.job();
  LS_ASSIGN(const Candidates candidates, AgreeOnCandidates(job.settings, world));
  ResumePoint resume_point = {.resumed = candidates.own};
  const auto vet = [&](const Checkpoint* checkpoint) {
    return world.OnRoot([&] {
      LS_ASSIGN(resume_point, checkpoint == nullptr ? Vet(candidates, "", nullptr, job, inputs)
                                                    : Vet(candidates, checkpoint->folder(),
                                                          &checkpoint->manifest(), job, inputs));
      return OkStatus();
    });
  };
  LS_ASSIGN(resume_point.weights, LoadFirst(candidates, vet, trainer, world));
  RunHistory& history = resume_point.history;
  if (world.size() > 1) {
    const std::string json = world.Broadcast(world.is_root() ? history.ToJson() : "");
    LS_ASSIGN(history, RunHistory::Parse(json, "the run's history"));
  }
  inputs.train.Follow(history.now.cursors, history.files);
  inputs.train.Watch(history.files);
  if (inputs.valid) inputs.valid->Watch(history.files);
  return resume_point;
}

StatusOr<ResumePoint> PreviewResumePoint(const Job& job, const Inputs& inputs) {
  LS_ASSIGN(const Candidates candidates, FindCandidates(job.settings));
  if (const auto first = FirstReadable(candidates))
    return Vet(candidates, first->first, &first->second, job, inputs);
  return Vet({}, "", nullptr, job, inputs);
}

Status GoBack(Trainer& trainer, RunHistory& history, const World& world) {
  const Settings& settings = trainer.job().settings;
  LS_ASSIGN(const Candidates candidates, AgreeOnCandidates(settings, world));
  Position then;
  const auto note = [&](const Checkpoint* checkpoint) {
    then = {};
    if (checkpoint == nullptr || (!candidates.own && !settings.checkpoint.with_optimizer))
      return OkStatus();
    const Manifest& manifest = checkpoint->manifest();
    then = {manifest.progress.step, manifest.progress.tokens};
    if (manifest.history.empty()) return OkStatus();
    LS_ASSIGN(const RunHistory saved, RunHistory::Parse(manifest.history, checkpoint->folder()));
    then.losses = saved.now.losses;
    return OkStatus();
  };
  LS_TRY(LoadFirst(candidates, note, trainer, world).status());

  then.cursors = history.now.cursors;
  history.now = then;
  const int64_t last = candidates.own ? then.step : 0;
  history.saves = {last, std::min(history.saves.usable, last), std::min(history.saves.sound, last)};
  const bool new_data = history.DataSince() > then.step;
  std::erase_if(history.stages, [&](const Stage& stage) { return stage.step > then.step; });
  LS_ASSIGN(Stage * stage, history.Begin(Stage::kRollback, settings));
  stage->cursors = then.cursors;
  stage->new_data = new_data;
  return OkStatus();
}

StatusOr<std::string> LoadWeights(Trainer& trainer, const World& world) {
  LS_ASSIGN(const Candidates candidates, AgreeOnCandidates(trainer.job().settings, world));
  if (candidates.folders.empty()) return Initialize(trainer);
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(candidates.folders[0], world));
  LS_TRY(CheckSameModel(checkpoint, trainer.job().model, /*is_branch=*/true));
  LS_TRY(trainer.Restore(checkpoint, /*with_optimizer=*/false));
  return "weights of " + checkpoint.folder();
}

Pin PinSource(const Settings& settings) {
  if (settings.checkpoint.from.empty()) return {};
  const StatusOr<std::string> folder = FindCheckpoint(settings.checkpoint.from);
  return folder.ok() ? Pin(*folder) : Pin();
}

Status KeepAsSource(const std::string& checkpoint, const Settings& branch) {
  return KeepForGood(checkpoint, "the source of the branch " + branch.run.dir);
}

}  // namespace lockstep
