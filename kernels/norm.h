#pragma once

#include "kernels/kernel.h"

// Layer norm if there is a bias, else RMS norm. Each run of `weight.size()` columns is normalised
// on its own, so one kernel serves whole rows and single heads.
namespace lockstep::kernels {

inline constexpr int64_t kMaxNormWidth = 32768;

// y = norm(x), or with a residual, sum = x + residual and y = norm(sum).
struct NormForward {
  static constexpr const char* kName = "norm";
  static constexpr Traits kTraits = {.kind = KernelKind::kNorm};

  In x;
  In residual;
  In weight;
  In bias;
  Out sum;
  Out y;
  Out statistics;  // f32 [runs, 2]: the mean and the reciprocal deviation
  float eps = 0;
  Out amax;
  float offset = 0;  // is added to the weight, as Gemma does

  Tensor result() const { return y; }

  LS_SCALARS(eps, offset)
  auto operands() { return std::tie(x, residual, weight, bias, sum, y, statistics, amax); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// dx = the gradient through the norm, plus `residual` if present. Adds to dweight and dbias.
struct NormBackward {
  static constexpr const char* kName = "norm_backward";
  static constexpr Traits kTraits = {.kind = KernelKind::kNorm};
  static constexpr int kCpuParts = 64;
  static constexpr int kCudaBlocks = 264;  // two for each multiprocessor of an H100

  In x;  // what was normalised
  In weight;
  In statistics;
  In dy;
  In residual;
  Out dx;
  Out dweight;
  Out dbias;
  Out amax;
  Out sums;  // only with a bias, and runs that are whole rows
  float offset = 0;

  Tensor result() const { return dx; }
  bool CanSum() const { return dbias && dx.cols == weight.size(); }

  // Each part of the rows keeps its own sums over them.
  int64_t ScratchBytes(const Target& target) const {
    return 3 * dweight.bytes() * (target.cuda() ? kCudaBlocks + x.cols / weight.size() : kCpuParts);
  }
  LS_SCALARS(offset)
  auto operands() {
    return std::tie(x, weight, statistics, dy, residual, dx, dweight, dbias, amax, sums);
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
