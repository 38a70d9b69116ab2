#pragma once

#include "kernels/kernel.h"

// Sums whose order is fixed, so that they give the same bits every time.
namespace lockstep::kernels {

// sums[j] += Σ_i x[i, j]
struct ColumnSum {
  static constexpr const char* kName = "column_sum";
  static constexpr int kCudaSlices = 256;

  In x;
  Out sums;  // f32

  int64_t ScratchBytes(const Target& target) const {
    return target.cuda() ? kCudaSlices * sums.bytes() : 0;
  }
  auto operands() { return std::tie(x, sums); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// total += Σ x, or Σ x²
struct Sum {
  static constexpr const char* kName = "sum";
  static constexpr int kParts = 1024;

  In x;       // f32, dense
  Out total;  // one f64
  bool squares = false;

  static int64_t ScratchBytes(const Target& /*target*/) { return kParts * sizeof(double); }
  LS_SCALARS(squares)
  auto operands() { return std::tie(x, total); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
