#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "kernels/cuda/ptx.cuh"

// Warp-level GEMMs on tiles of bf16 in shared memory, by mma.sync.m16n8k16 (Ampere and later).
namespace lockstep::kernels::mma {

__device__ inline int Lane() { return threadIdx.x % 32; }

// Rows are 16 bytes longer than they need be, so that ldmatrix meets no bank conflict.
template <int kRows, int kCols>
struct Tile {
  // The whole CTA starts a cp.async of `rows` by `cols` elements, and fills the rest with zeros.
  __device__ void Fetch(const Bf16* from, int64_t stride, int rows, int cols) {
#pragma unroll 4
    for (int i = threadIdx.x; i < kRows * kCols / 8; i += blockDim.x) {
      const int row = i / (kCols / 8);
      const int col = i % (kCols / 8) * 8;
      const bool real = row < rows && col < cols;
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(ptx::SharedAddress(&at[row][col])),
          "l"(real ? from + row * stride + col : from), "r"(real ? 16 : 0)
          : "memory");
    }
  }

  // Four matrices of 8 by 8, of which each lane names one row.
  template <bool kTransposed>
  __device__ void Load(uint32_t (&to)[4], int row, int col) const {
    ptx::LoadMatrices<kTransposed>(to, &at[row][col]);
  }

  alignas(16) uint16_t at[kRows][kCols + 8];
};

// Waits for all of the CTA's fetches.
__device__ inline void AwaitFetches() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// The same for all but the last `kPending` batches, each of which ptx::CommitFetches ends.
template <int kPending>
__device__ void AwaitFetchesBut() {
  ptx::AwaitFetches<kPending>();
  __syncthreads();
}

// A warp's 16 rows of f32. Lane 4·g + t holds rows g and g + 8, and of each 8 columns, 2·t and the
// next.
template <int kCols>
struct Accumulator {
  // Calls f(value, half, col) for this lane's elements. `half` is 1 in row g + 8.
  template <class F>
  __device__ void ForEach(const F& f) {
#pragma unroll
    for (int j = 0; j < kCols / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) f(v[j][i], i / 2, 8 * j + Lane() % 4 * 2 + i % 2);
    }
  }

  __device__ void Multiply(const Accumulator& factors) {
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) v[i / 4][i % 4] *= factors.v[i / 4][i % 4];
  }

  // Adds A·Bᵀ, where A is 16 rows of `a` from `first_row`.
  template <int kRows, int kDepth>
  __device__ void AddDots(const Tile<kRows, kDepth>& a, int first_row,
                          const Tile<kCols, kDepth>& b) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      uint32_t left[4];
      a.template Load<false>(left, first_row + Lane() % 16, k + Lane() / 16 * 8);
#pragma unroll
      for (int n = 0; n < kCols; n += 16) {
        uint32_t right[4];
        b.template Load<false>(right, n + Lane() % 8 + Lane() / 16 * 8, k + Lane() / 8 % 2 * 8);
        Add16(n / 8, left, right);
      }
    }
  }

  // Adds A·B, with A rounded to bf16.
  template <int kDepth>
  __device__ void AddProduct(const Accumulator<kDepth>& a, const Tile<kDepth, kCols>& b) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      const uint32_t left[4] = {a.Pair(k / 8, 0), a.Pair(k / 8, 1), a.Pair(k / 8 + 1, 0),
                                a.Pair(k / 8 + 1, 1)};
#pragma unroll
      for (int n = 0; n < kCols; n += 16) {
        uint32_t right[4];
        b.template Load<true>(right, k + Lane() % 16, n + Lane() / 16 * 8);
        Add16(n / 8, left, right);
      }
    }
  }

  // Writes the first `rows` by `cols` elements as bf16.
  __device__ void Store(Bf16* to, int64_t stride, int rows, int cols) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = Lane() / 4 + 8 * half;
#pragma unroll
      for (int j = 0; j < kCols / 8; ++j) {
        if (row < rows && 8 * j < cols)
          *reinterpret_cast<uint32_t*>(to + row * stride + 8 * j + Lane() % 4 * 2) = Pair(j, half);
      }
    }
  }

  // The same as f32, or adds them.
  __device__ void Store(float* to, int64_t stride, int rows, int cols, bool add) const {
    const auto place = [&](int i) {
      const int row = Lane() / 4 + i % 2 * 8;
      return row < rows && i / 2 * 8 < cols
                 ? reinterpret_cast<float2*>(to + row * stride + i / 2 * 8 + Lane() % 4 * 2)
                 : nullptr;
    };
    float2 old[kCols / 4];
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) old[i] = add && place(i) ? *place(i) : float2{};
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      if (place(i))
        *place(i) = {old[i].x + v[i / 2][i % 2 * 2], old[i].y + v[i / 2][i % 2 * 2 + 1]};
    }
  }

  __device__ uint32_t Pair(int j, int half) const {
    return ptx::ToWord</*kHalf=*/false>({v[j][2 * half], v[j][2 * half + 1]});
  }

  // Two MMAs, for the 16 columns from 8·j.
  __device__ void Add16(int j, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) ptx::Mma</*kHalf=*/false>(v[j + i], a, b + 2 * i);
  }

  float v[kCols / 8][4] = {};
};

}  // namespace lockstep::kernels::mma
