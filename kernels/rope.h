#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

inline constexpr int kMaxHeadDim = 256;

// Turns each pair (i, i + head_dim / 2) of every head by position · frequencies[i], an f32 angle.
// `y` may be `x`. The backward pass is the same kernel with the frequencies negated.
struct Rope {
  static constexpr const char* kName = "rope";

  In x;
  In positions;  // i32, a row each
  Out y;
  int head_dim = 0;
  float frequencies[kMaxHeadDim / 2] = {};

  LS_SCALARS(head_dim, frequencies)
  auto operands() { return std::tie(x, positions, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
