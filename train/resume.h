#pragma once

#include "train/trainer.h"

namespace lockstep {

// Where a run takes up its work.
struct Beginning {
  Progress progress;
  bool resumed = false;
  std::string weights;  // whence, for people
};

// Fills the trainer from the run's newest whole checkpoint; else from checkpoint.from; else from
// the model's own or random weights. A run that has only damaged checkpoints is refused.
// Collective.
StatusOr<Beginning> Begin(Trainer& trainer, const World& world);

// The same choice for the weights alone, which changes no file. Returns whence they are.
StatusOr<std::string> LoadWeights(Trainer& trainer, const World& world);

}  // namespace lockstep
