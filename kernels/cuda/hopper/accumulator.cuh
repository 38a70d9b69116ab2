#pragma once

#include <cuda_bf16.h>

#include "core/portable.h"

// The matrix instructions leave a row of sums with four neighbouring lanes, of which each has one
// pair in every 8 columns.
namespace lockstep::kernels::hopper {

inline __device__ uint32_t Rounded(float2 pair) {
  return BitCast<uint32_t>(__nv_bfloat162_raw(__float22bfloat162_rn(pair)));
}

// The four trade their pairs(0) to pairs(3), so that each has 8 of those 32 columns in a row, in
// bf16. The whole warp must call it.
template <class Pairs>
__device__ uint4 Traded(const Pairs& pairs) {
  const auto trade = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = threadIdx.x & distance;
    const uint32_t got = __shfl_xor_sync(~0U, upper ? low : high, distance);
    low = upper ? got : low;
    high = upper ? high : got;
  };
  uint4 words = {Rounded(pairs(0)), Rounded(pairs(1)), Rounded(pairs(2)), Rounded(pairs(3))};
  trade(words.x, words.y, 1);
  trade(words.z, words.w, 1);
  trade(words.x, words.z, 2);
  trade(words.y, words.w, 2);
  return words;
}

}  // namespace lockstep::kernels::hopper
