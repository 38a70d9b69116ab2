#pragma once

#include "graph/builder.h"

namespace lockstep {

// A norm takes each item on x's axis alone: a whole row of the model's width, or a single head.
// RMSNorm multiplies by its weight plus `offset`.
Value RmsNorm(const Builder& b, Value x, float eps, float offset = 0);
Value LayerNorm(const Builder& b, Value x, float eps);

// RMSNorm over all heads at once, as Olmo has it.
Value JointRmsNorm(const Builder& b, Value x, float eps);

}  // namespace lockstep
