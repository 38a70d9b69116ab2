#include "train/saves.h"

#include "core/file.h"
#include "core/schema.h"
#include "model/files.h"
#include "train/run_lock.h"

namespace lockstep {

int64_t LastStep(const RunSettings& run) {
  return run.stop_after > 0 ? std::min(run.stop_after, run.steps) : run.steps;
}

Saves::Saves(Trainer& trainer, const World& world, Listener listener)
    : model_(trainer.job().model),
      settings_(trainer.job().settings),
      world_(world),
      listener_(std::move(listener)),
      saver_(Shelf(ExpandHome(settings_.run.dir)), trainer.state(), trainer.executor(), world) {}

StatusOr<std::unique_ptr<Saves>> Saves::Create(Trainer& trainer, const World& world,
                                               Listener listener) {
  std::unique_ptr<Saves> saves(new Saves(trainer, world, std::move(listener)));
  if (saves->SavesAtAll()) LS_TRY(saves->Prepare());
  return saves;
}

Status Saves::Prepare() {
  const Settings& s = settings_;
  LS_TRY(world_.Agree(Exists(RunLock::PathIn(ExpandHome(s.run.dir)))
                          ? OkStatus()
                          : BadInput("run.dir ", s.run.dir,
                                     " is not the folder that rank 0 sees; checkpoints need one "
                                     "that all ranks share, or set checkpoint.every=0")));
  return world_.OnRoot([&] {
    LS_ASSIGN(files_, HuggingFaceFiles(model_, {s.data.seq_len, s.data.eos}));
    return OkStatus();
  });
}

bool Saves::SavesAtAll() const {
  const CheckpointSettings& c = settings_.checkpoint;
  return c.every > 0 || c.Minutes() > 0 || c.milestone > 0 || settings_.run.stop_after > 0;
}

Status Saves::AfterStep(const Progress& progress, bool stopping) {
  const CheckpointSettings& c = settings_.checkpoint;
  const auto multiple_of = [&](int64_t steps) { return steps > 0 && progress.step % steps == 0; };
  const bool last = stopping || progress.step == LastStep(settings_.run);
  const bool late = c.Minutes() > 0 && world_.Longest(since_save_.seconds()) >= 60 * c.Minutes();
  const bool due = multiple_of(c.every) || multiple_of(c.milestone) || late || stopping ||
                   (last && SavesAtAll());
  LS_TRY(Advance(/*wait=*/due));
  if (!due) return OkStatus();
  if (!SavesAtAll()) LS_TRY(Prepare());
  LS_TRY(saver_.Start({LOCKSTEP_VERSION, progress, ToToml(settings_), files_},
                      {.background = c.background && !last,
                       .milestone = multiple_of(c.milestone),
                       .keep = c.keep}));
  since_save_ = {};
  return Advance(/*wait=*/false);
}

Status Saves::Advance(bool wait) {
  LS_ASSIGN(const std::optional<Saved> saved, saver_.Advance(wait));
  return saved ? listener_(*saved) : OkStatus();
}

}  // namespace lockstep
