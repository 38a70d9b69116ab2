#include "train/saves.h"

#include <filesystem>

#include "checkpoint/pin.h"
#include "config/schema.h"
#include "core/device/cpu/host.h"
#include "core/io/file.h"
#include "data/adopt.h"
#include "model/base_record.h"
#include "model/hf/hf_export.h"

namespace lockstep {
namespace {

bool IsMultiple(int64_t step, int64_t steps) { return steps > 0 && step % steps == 0; }

Progress ProgressOf(const Position& now) {
  Progress progress = {now.step, now.tokens};
  for (const auto& [source, tokens] : TokensBySource(now.cursors))
    progress.cursors.push_back({.source = source, .tokens = tokens});
  return progress;
}

}  // namespace

int64_t LastStep(const RunSettings& run) {
  return run.stop_after > 0 ? std::min(run.stop_after, run.steps) : run.steps;
}

Saves::Saves(Trainer& trainer, const RunFolder& folder, RunHistory& history, const World& world,
             Listener listener)
    : job_(trainer.job()),
      base_fingerprint_(trainer.base_fingerprint()),
      folder_(folder),
      history_(history),
      world_(world),
      listener_(std::move(listener)),
      saver_(trainer.state(), trainer.executor(), world),
      first_step_(history.now.step) {}

Status Saves::Open(const ModelFiles& tokenizer) {
  if (SavesAtAll()) LS_TRY(Prepare());
  return world_.OnRoot([&] {
    const Settings& s = job_.settings;
    LS_ASSIGN(files_,
              HuggingFaceFiles(job_.model, {history_.LongestSequence(), s.data.eos, tokenizer}));
    if (const Model& model = job_.model; model.lora.rank > 0) {
      const std::string base =
          model.folder.empty()
              ? ""
              : std::filesystem::absolute(model.folder).lexically_normal().string();
      files_[kBaseFile] = BaseRecord{base, base_fingerprint_}.ToJson();
    }
    LS_ASSIGN(pruner_, Pruner::Open(folder_.checkpoints(), s.checkpoint.keep));
    return OkStatus();
  });
}

Status Saves::Prepare() {
  LS_TRY(world_.Agree(Exists(RunFolder::LockPath(folder_.dir()))
                          ? OkStatus()
                          : BadInput("run.dir ", job_.settings.run.dir,
                                     " is not the folder that rank 0 sees; checkpoints need one "
                                     "that all ranks share, or set checkpoint.every=0")));
  LS_TRY(world_.OnRoot([&] { return folder_.checkpoints().CheckWritable(); }));
  const Status writes = world_.Host().is_root() ? TryWritingIn(folder_.dir()) : OkStatus();
  return world_.Agree(writes.ok() ? writes
                                  : BadInput("no checkpoint could be saved: ", cpu::HostName(), " ",
                                             writes.message()));
}

bool Saves::SavesAtAll() const {
  const CheckpointSettings& c = job_.settings.checkpoint;
  return c.every > 0 || c.Minutes() > 0 || c.milestone > 0 || job_.settings.run.stop_after > 0;
}

Status Saves::Vouch(LossTrend::Verdict verdict) {
  if (verdict < LossTrend::kRisen) return OkStatus();
  const bool sound = verdict == LossTrend::kSound;
  usable_until_ = history_.now.step - 1;
  if (sound) sound_until_ = usable_until_;
  const SaveMarks& marks = history_.saves;
  return marks.last == (sound ? marks.sound : marks.usable) ? OkStatus() : RecordAndPrune();
}

Status Saves::AfterStep(bool stopping, bool skipped) {
  const CheckpointSettings& c = job_.settings.checkpoint;
  const int64_t step = history_.now.step;
  const bool last = stopping || step == LastStep(job_.settings.run);
  const bool late = c.Minutes() > 0 && world_.Longest(since_save_.seconds()) >= 60 * c.Minutes();
  overdue_ = overdue_ || late || IsMultiple(step, c.every);
  const bool due =
      (overdue_ && !skipped) || IsMultiple(step, c.milestone) || stopping || (last && SavesAtAll());
  LS_TRY(Advance(/*wait=*/due));
  if (!due) return OkStatus();
  if (!SavesAtAll()) LS_TRY(Prepare());
  return Start(c.background && !last);
}

StatusOr<bool> Saves::SaveNow() {
  const bool has_steps = history_.now.step > history_.stages.back().step;
  if (SavesAtAll() && has_steps && history_.saves.last < history_.now.step)
    LS_TRY(Start(/*background=*/false));
  LS_TRY(RecordAndPrune());
  return history_.saves.last > 0 && history_.saves.last == history_.now.step;
}

Status Saves::Start(bool background) {
  Manifest manifest = {.progress = ProgressOf(history_.now)};
  if (world_.is_root())
    manifest = {LOCKSTEP_VERSION, manifest.progress, ToToml(job_.settings), files_,
                history_.ToJson()};
  const bool milestone = IsMultiple(history_.now.step, job_.settings.checkpoint.milestone);
  LS_TRY(saver_.Start(folder_.checkpoints(), std::move(manifest), {background, milestone}));
  since_save_ = {};
  overdue_ = false;
  return Advance(/*wait=*/false);
}

Status Saves::Advance(bool wait) {
  LS_ASSIGN(const std::optional<Saved> saved, saver_.Advance(wait));
  if (!saved) return OkStatus();
  history_.saves.last = saved->step;
  pruner_.Add(saved->step);
  LS_TRY(RecordAndPrune());
  return listener_(*saved);
}

Status Saves::RecordAndPrune() {
  SaveMarks& marks = history_.saves;
  if (marks.last <= usable_until_) marks.usable = marks.last;
  if (marks.last <= sound_until_) marks.sound = marks.last;
  return world_.OnRoot([&] {
    LS_TRY(folder_.Check());
    LS_TRY(history_.Write(folder_.dir()));
    return pruner_.Prune(folder_.checkpoints(), {marks.usable, marks.sound});
  });
}

StatusOr<std::string> Saves::SetAsideDiverged() {
  SaveMarks& marks = history_.saves;
  StatusOr<std::string> paths = world_.FromRoot([&]() -> StatusOr<std::string> {
    LS_TRY(folder_.Check());
    const CheckpointDir checkpoints = folder_.checkpoints();
    LS_ASSIGN(std::vector<int64_t> steps, checkpoints.Steps());
    // A final model or a branch's source stays, whatever became of the steps after it.
    if (IsKeptForGood(checkpoints.PathOf(first_step_)))
      marks.usable = std::max(marks.usable, first_step_);
    // If someone has removed the usable one, the run cannot start again, and keeps its oldest.
    if (marks.usable == 0 || steps.empty()) steps.push_back(0);
    const auto kept =
        std::min(std::ranges::lower_bound(steps, marks.usable, std::greater()), steps.end() - 1);
    marks.last = *kept;
    LS_TRY(history_.Write(folder_.dir()));
    std::vector<std::string> aside;
    for (auto step = steps.begin(); step != kept; ++step) {
      LS_ASSIGN(aside.emplace_back(), SetAside(checkpoints.PathOf(*step), "diverged"));
    }
    return Join(aside);
  });
  marks.last = world_.Max(world_.is_root() ? marks.last : 0);
  return paths;
}

Status Saves::Rewind() {
  usable_until_ = sound_until_ = 0;
  return world_.OnRoot([&] {
    LS_TRY(folder_.Check());
    LS_ASSIGN(pruner_, Pruner::Open(folder_.checkpoints(), job_.settings.checkpoint.keep));
    return history_.Write(folder_.dir());
  });
}

}  // namespace lockstep
