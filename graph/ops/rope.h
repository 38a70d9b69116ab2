#pragma once

#include <vector>

#include "graph/builder.h"

namespace lockstep {

// Which elements of a head turn, and how. kernels/rope.h defines the fields.
struct RopeOptions {
  std::vector<float> frequencies;  // one for each pair
  int first = 0;
  bool interleaved = false;
  float factor = 1;
};

// Rotary positions (RoPE) on each head of x. A value without heads counts as one.
Value Rope(const Builder& b, Value x, const RopeOptions& options);

}  // namespace lockstep
