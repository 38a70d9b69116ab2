#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "train/trainer.h"

// Compares a Program in bf16 or FP8 with its twin in fp32, which has the same layout and routing.
// Rounding adds noise to a gradient but hardly changes its scale, so a fault in the scale shows
// even where it is far smaller than the noise.
namespace lockstep {

// The largest of some errors, and whose it is. NaN is the largest.
struct WorstError {
  void Note(double found, const std::string& where) {
    if (!(found <= error) && !std::isnan(error)) *this = {found, where};
  }

  double error = 0;
  std::string name = "none";
};

// Fails if they differ by more than rounding, and else prints by how much. `next_gradients` leaves
// the gradients of a new batch in both Trainers. Collective.
Status CheckPrecisionGap(Trainer& narrow, Trainer& fp32,
                         const std::function<Status()>& next_gradients, int64_t most_batches,
                         const World& world);

}  // namespace lockstep
