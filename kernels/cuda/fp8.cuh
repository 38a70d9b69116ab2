#pragma once

#include <cuda_fp8.h>

#include "core/fp8.h"
#include "kernels/cuda/pack.cuh"

// What the casts to FP8 share.
namespace lockstep::kernels {

// Eight values, in To, of which the i-th is multiplied by factor(i).
template <class To, class From, class Factor>
__device__ uint2 Narrowed(const Pack<From, kWide>& x, const Factor& factor) {
  const auto pair = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({x[i] * factor(i), x[i + 1] * factor(i + 1)}, __NV_SATFINITE,
                                    To::kType == DType::kE4M3 ? __NV_E4M3 : __NV_E5M2);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}
template <class To, class From>
__device__ uint2 Narrowed(const Pack<From, kWide>& x, float factor) {
  return Narrowed<To>(x, [=](int /*i*/) { return factor; });
}

// A thread transposes a patch of 16 x 8 bytes in its registers.
inline constexpr int kPatchRows = 16;

inline __device__ uint4 ColumnOfPatch(const uint2 (&patch)[kPatchRows], int j) {
  const auto two = [&](int i) {
    return __byte_perm(j < 4 ? patch[i].x : patch[i].y, j < 4 ? patch[i + 1].x : patch[i + 1].y,
                       j % 4 < 2 ? 0x5140 : 0x7362);
  };
  const auto four = [&](int i) {
    return __byte_perm(two(i), two(i + 2), j % 2 == 0 ? 0x5410 : 0x7632);
  };
  return {four(0), four(4), four(8), four(12)};
}

}  // namespace lockstep::kernels
