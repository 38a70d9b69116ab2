#pragma once

#include <string>
#include <utility>
#include <vector>

#include "train/trainer.h"

namespace lockstep {

// The root mean squares of one step, by name and in the model's order.
struct StepRms {
  using Named = std::vector<std::pair<std::string, double>>;

  Named weights;  // as the step found them
  Named updates;  // their change, with the decay
  Named activations;
};

// Measures one step for log.rms_every. Meanwhile the host holds a copy of this rank's share of the
// masters. Collective.
class RmsMeter {
 public:
  // Comes before the step's gradients, and takes a forward pass of its own.
  RmsMeter(Trainer& trainer, const Batch& batch, const World& world);

  // Comes after the update.
  StepRms Finish();

 private:
  Trainer& trainer_;
  const World& world_;
  StepRms::Named activations_;
  std::vector<std::vector<float>> before_;  // by band
};

}  // namespace lockstep
