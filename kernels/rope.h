#pragma once

#include <algorithm>

#include "kernels/kernel.h"

namespace lockstep::kernels {

inline constexpr int kMaxHeadDim = 256;

// Rotary positions (RoPE). In every head, it turns pair i of the rotary run by position ·
// frequencies[i], an f32 angle, and leaves the other elements as they are. `y` may be `x`. The
// backward pass is the same kernel with the frequencies negated.
struct Rope {
  static constexpr const char* kName = "rope";

  In x;
  In positions;  // i32, a row each
  Out y;
  int head_dim = 0;
  float frequencies[kMaxHeadDim / 2] = {};
  int first = 0;             // the run's first element in a head
  int rotary_dim = 0;        // the run's length, which is even; 0 is the rest of the head
  bool interleaved = false;  // pair i is (2i, 2i + 1) of the run, and not (i, i + pairs)
  float factor = 0;          // multiplies cos and sin, as in YaRN; 0 is none

  LS_PORTABLE int pairs() const { return (rotary_dim > 0 ? rotary_dim : head_dim - first) / 2; }
  LS_PORTABLE float amplitude() const { return factor == 0 ? 1 : factor; }
  // Whether `y` needs a copy of the elements outside the run.
  bool CopiesTheRest() const { return 2 * pairs() < head_dim && x.data() != y.data(); }
  bool TurnsLike(const Rope& other) const {
    return Tensor(positions) == other.positions && head_dim == other.head_dim &&
           first == other.first && pairs() == other.pairs() && interleaved == other.interleaved &&
           factor == other.factor && std::ranges::equal(frequencies, other.frequencies);
  }

  LS_SCALARS(head_dim, frequencies, first, rotary_dim, interleaved, factor)
  auto operands() { return std::tie(x, positions, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
