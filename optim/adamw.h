#pragma once

#include "core/settings.h"
#include "graph/instruction.h"
#include "graph/step_io.h"

namespace lockstep {

// Flat views of equal length, of all that is kept about some weights.
struct Trainable {
  Trainable Rows(int64_t first, int64_t count) const {
    return {weights.Rows(first, count), gradients.Rows(first, count), masters.Rows(first, count),
            exp_avg.Rows(first, count), exp_avg_sq.Rows(first, count)};
  }

  Tensor weights;
  Tensor gradients;
  Tensor masters;  // in fp32 training, the weights themselves
  Tensor exp_avg;
  Tensor exp_avg_sq;
};

// The step's gradient norm must be in `io` by then.
Instruction AdamWStep(const OptimizerSettings& optimizer, const StepIo& io, const Trainable& state,
                      bool decays);

}  // namespace lockstep
