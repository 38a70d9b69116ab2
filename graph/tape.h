#pragma once

#include <vector>

#include "graph/buffer.h"
#include "graph/instruction.h"
#include "graph/step_io.h"

namespace lockstep {

// The instructions of one micro-batch, forward and then backward, over buffers of their own. A
// Program repeats them for each micro-batch.
struct Tape {
  Buffers buffers;
  StepIo io;
  std::vector<Tensor> weights;    // by parameter
  std::vector<Tensor> gradients;  // by parameter; absent for one that has none
  std::vector<Tensor> amaxes;     // by parameter; absent unless it is in FP8
  Routine instructions;
};

}  // namespace lockstep
