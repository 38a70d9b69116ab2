#pragma once

#include "graph/builder.h"

namespace lockstep {

// Both normalise each thing on x's axis: a whole row of the model's width, or a single head.
Value RmsNorm(const Builder& b, Value x, float eps);
Value LayerNorm(const Builder& b, Value x, float eps);

}  // namespace lockstep
