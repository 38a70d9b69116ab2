#pragma once

#include <vector>

#include "graph/builder.h"

namespace lockstep {

// Rotary positions on each head of x, with one frequency for each pair of its elements.
Value Rope(const Builder& b, Value x, const std::vector<float>& frequencies);

}  // namespace lockstep
