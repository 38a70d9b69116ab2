#pragma once

#include "core/fp8.h"
#include "kernels/kernel.h"

// A tensor in FP8 comes with an amax: one f32, for which the type's largest value stands. Amaxes
// are 1.75 · 2^n, as those largest values are. So scaling is exact, and two ranks with different
// amaxes round a value alike, unless it is tiny beside its amax.
namespace lockstep::kernels {

// The least amax that is not below `size`, nor below about 1e-12. Infinity gives NaN. Amaxes are
// ordered as their bits are.
LS_PORTABLE uint32_t AmaxBits(float size) {
  constexpr uint32_t kThreeQuarters = 0x600000;
  const auto bits = BitCast<uint32_t>(fmaxf(size, 0x1p-40F));
  return ((bits + 0x7FFFFF - kThreeQuarters) & 0x7F800000) + kThreeQuarters;
}

// Writes the amax of x. A kernel with a `amax` of its own finds the same for its result().
struct ComputeAmax {
  static constexpr const char* kName = "compute_amax";

  In x;
  Out amax;

  auto operands() { return std::tie(x, amax); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Writes x in FP8, or its transpose, or both. An x that is in FP8 already has no amax here, and is
// only transposed.
struct Cast {
  static constexpr const char* kName = "cast";

  In x;
  In amax;
  Out y;
  Out transposed;

  DType type() const { return y ? y.dtype : transposed.dtype; }
  LS_PORTABLE float Factor(float max) const { return amax ? max / *amax.data<float>() : 1; }

  auto operands() { return std::tie(x, amax, y, transposed); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// From FP8 to bf16, which holds every such value.
struct Widen {
  static constexpr const char* kName = "widen";

  In x;
  In amax;
  Out y;

  auto operands() { return std::tie(x, amax, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
