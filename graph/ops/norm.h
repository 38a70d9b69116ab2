#pragma once

#include "graph/builder.h"

namespace lockstep {

// A norm takes each item on x's axis alone: a whole row of the model's width, or a single head.
Value RmsNorm(const Builder& b, Value x, float eps);
Value LayerNorm(const Builder& b, Value x, float eps);

}  // namespace lockstep
