#pragma once

#include <cuda_bf16.h>

#include "core/portable.h"

// Where WGMMA leaves a 64 x N accumulator. Each warp of the warpgroup has 16 rows, and each quad
// (four neighbouring lanes) two of those. The registers of the quad of lanes 4q to 4q + 3 hold:
//
//   column       0  1    2  3    4  5    6  7  |  8  9   ...
//   lane          4q     4q+1    4q+2    4q+3  |   4q
//   row q       r0 r1   r0 r1   r0 r1   r0 r1  | r4 r5
//   row q + 8   r2 r3   r2 r3   r2 r3   r2 r3  | r6 r7
namespace lockstep::kernels::hopper::accum {

inline constexpr int kWarpRows = 16;

// A warp's register `i` holds row LaneRow() + Row(i), and column LaneCol() + Col(i).
inline __device__ unsigned LaneRow() { return threadIdx.x % 32 / 4; }
inline __device__ unsigned LaneCol() { return threadIdx.x % 4 * 2; }
constexpr __device__ int Row(int i) { return i / 2 % 2 * 8; }
constexpr __device__ int Col(int i) { return i / 4 * 8 + i % 2; }
// The first register of pair `j`, in a lane's upper (0) or lower (1) row.
constexpr __device__ int Register(int lower, int j) { return 4 * j + 2 * lower; }

inline __device__ uint32_t ToBf16x2(float2 pair) {
  return BitCast<uint32_t>(__nv_bfloat162_raw(__float22bfloat162_rn(pair)));
}

// Rounds an accumulator to the A operand of a later WGMMA.
template <size_t N>
__device__ void ToOperand(const float (&acc)[N], uint32_t (&pairs)[N / 2]) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) pairs[i] = ToBf16x2({acc[2 * i], acc[2 * i + 1]});
}

// Transposes a quad's word(0) to word(3): lane i gets word(i) of all four. The whole warp must call
// it.
template <class Words>
__device__ uint4 QuadTransposeWords(const Words& word) {
  const auto swap = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = threadIdx.x & distance;
    const uint32_t got = __shfl_xor_sync(~0U, upper ? low : high, distance);
    low = upper ? got : low;
    high = upper ? high : got;
  };
  uint4 words = {word(0), word(1), word(2), word(3)};
  swap(words.x, words.y, 1);
  swap(words.z, words.w, 1);
  swap(words.x, words.z, 2);
  swap(words.y, words.w, 2);
  return words;
}

// The same for pairs(0) to pairs(3), so that of those 32 columns each lane has the 8 from
// LanePackCol() on: 16 bytes of bf16, for one store.
template <class Pairs>
__device__ uint4 QuadTranspose(const Pairs& pairs) {
  return QuadTransposeWords([&](int i) { return ToBf16x2(pairs(i)); });
}
inline __device__ unsigned LanePackCol() { return threadIdx.x % 4 * 8; }

}  // namespace lockstep::kernels::hopper::accum
