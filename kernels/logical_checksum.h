#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// total += Σ hash(an element's bits, its place in its logical tensor), modulo 2⁶⁴. So the
// rectangles of a tensor give one total however it is cut.
struct LogicalChecksum {
  static constexpr const char* kName = "logical_checksum";

  In x;                      // f32, dense
  Out total;                 // 64 bits
  uint64_t first = 0;        // the tensor's key, plus the index in it of the first element
  int64_t logical_cols = 1;  // of that tensor

  // One round of SplitMix64, which gives other bits at one place another term.
  LS_PORTABLE uint64_t Term(int64_t row, int64_t col) const {
    uint64_t z = (first + row * logical_cols + col) * 0x9E3779B97F4A7C15U;
    z += x.row<uint32_t>(row)[col];
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    return z ^ (z >> 27);
  }

  // This kernel with whole rows joined into one.
  LogicalChecksum Joined() const {
    return x.cols == logical_cols ? LogicalChecksum{x.Reshaped(1, x.size()), total, first} : *this;
  }

  LS_SCALARS(first, logical_cols)
  auto operands() { return std::tie(x, total); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
