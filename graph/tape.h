#pragma once

#include <vector>

#include "graph/buffer.h"
#include "graph/graph.h"
#include "graph/instruction.h"
#include "graph/step_io.h"

namespace lockstep {

// The instructions of one micro-batch, forward and then backward, over buffers of their own. A
// Program repeats them for each micro-batch.
struct Tape {
  Buffers buffers;
  StepIo io;
  std::vector<Tensor> weights;  // by parameter
  std::vector<Tensor> gradients;
  std::vector<Tensor> amaxes;  // of the weights that are in FP8
  Routine instructions;
};

struct LoweringOptions {
  bool training = true;  // false leaves out dropout and the backward pass
  bool deterministic = false;
  uint64_t seed = 0;
  int64_t loss_chunk = 1;  // tokens
  float z_weight = 0;
  Groups groups;
  bool fixed_routing = false;  // as in CompileOptions
};

// Lowers the graph, and differentiates it in reverse.
Tape Differentiate(const Graph& graph, const LoweringOptions& options);

}  // namespace lockstep
