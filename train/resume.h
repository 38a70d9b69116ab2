#pragma once

#include "checkpoint/pin.h"
#include "train/forecast.h"
#include "train/history/changes.h"
#include "train/trainer.h"

// Fills a trainer with the state that a run goes on from. What takes a World is collective.
namespace lockstep {

// Where a run takes up its work.
struct ResumePoint {
  RunHistory history;  // with this launch's stage
  bool resumed = false;
  bool was_finished = false;  // whether the checkpoint is of the last step that run.steps then had
  std::string weights;        // whence, for people
  // Only on the root.
  Amendment amendment;
  ModelFiles tokenizer;
  Forecast forecast;
};

// From the run's newest whole checkpoint; else from checkpoint.from; else from the model's own or
// random weights. It refuses what the run may not change, and prepares the inputs to read on.
StatusOr<ResumePoint> Begin(Trainer& trainer, Inputs& inputs, const World& world);

// What Begin would find or refuse, as far as that needs no ranks and no weights.
StatusOr<ResumePoint> PreviewResumePoint(const Job& job, const Inputs& inputs);

// Goes back to the newest whole checkpoint, or to the run's origin, and adds that stage to the
// history. Reading goes on where it is.
Status GoBack(Trainer& trainer, RunHistory& history, const World& world);

// Begin's choice for the weights alone, which changes no file. Returns whence they are.
StatusOr<std::string> LoadWeights(Trainer& trainer, const World& world);

// Holds the checkpoint that checkpoint.from names, if any, while a job starts.
Pin PinSource(const Settings& settings);
// Keeps a checkpoint for good, as the source of the branch with these settings.
Status KeepAsSource(const std::string& checkpoint, const Settings& branch);

}  // namespace lockstep
