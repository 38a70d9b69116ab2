#pragma once

#include "kernels/cuda/recurrence/tiles.cuh"

// With a decay for each channel, that between two tokens must go into their queries and keys before
// those are multiplied. It splits into two factors of at most 1 only at a token between the two.
// The pairs of a level have such a token in common: the last of the earlier half of their run. So
// each level is one GEMM, and no decay is too strong.
namespace lockstep::kernels::chunked {

// A matrix of f32 in shared memory, swizzled so that neither pairs nor rows meet a bank conflict.
struct alignas(16) FloatTile {
  __device__ float& At(int row, int col) { return values[row][col ^ (row % 4 * 8)]; }
  __device__ float2& Pair(int row, int p) { return reinterpret_cast<float2&>(At(row, ColOf(p))); }

  float values[kChunk][kChunk];
};

// For one slab of a head's channels: the exponents of 2 of the decays from the chunk's start.
struct ChannelDecays : FloatTile {
  // The whole CTA calls it, and a barrier must follow. A thread sums half a column.
  __device__ void Cumulate(const Tensor& log_decay, const Place& place, int slab) {
    constexpr int kHalf = kChunk / 2;
    const int col = threadIdx.x % kChunk;
    const int top = threadIdx.x / kChunk * kHalf;
    const int channel = kChunk * slab + col;
    const int rows = channel < place.shape.key_dim ? place.tokens() - top : 0;
    const float* from =
        log_decay.row<float>(place.top() + top) + place.head * place.shape.key_dim + channel;
    float sums[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) sums[i] = i < rows ? from[i * log_decay.stride] : 0;
#pragma unroll
    for (int i = 1; i < kHalf; ++i) sums[i] += sums[i - 1];
    if (top == 0) At(kHalf - 1, col) = sums[kHalf - 1] * kLog2E;
    __syncthreads();
    const float before = top == 0 ? 0 : At(kHalf - 1, col);
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      if (top + i != kHalf - 1) At(top + i, col) = before + sums[i] * kLog2E;
    }
  }

  __device__ float2 FromStart(int p) {
    const float2 exponents = Pair(RowOf(p), p);
    return {Exp2(exponents.x), Exp2(exponents.y)};
  }
  // Between a pair's token and another, whichever is the later.
  __device__ float2 Between(int p, int token) {
    const float2 exponents = Pair(RowOf(p), p) - Pair(token, p);
    return {Exp2(-fabsf(exponents.x)), Exp2(-fabsf(exponents.y))};
  }
  __device__ float2 ToEnd(int p) { return Between(p, kChunk - 1); }
  __device__ Words OfLevel(int level) {
    return Words::Of([&](int p) { return Between(p, ((RowOf(p) >> level | 1) << level) - 1); });
  }
  __device__ float OverChunk(int col) { return Exp2(At(kChunk - 1, col)); }
};

}  // namespace lockstep::kernels::chunked
