#pragma once

#include <bit>

#include "kernels/cuda/launch.cuh"
#include "kernels/strip.h"

namespace lockstep::kernels {

// The strip of kernels/strip.h that is N columns. The threads that share threadIdx.y hold a head.
// Those past its end load what the first does and drop it, so that no load stands behind a branch.
template <class T, int N, bool kAligned>
class PackOfHead {
 public:
  using Type = T;
  static constexpr int kMost = N;

  __device__ PackOfHead(const StripGrid& grid, int64_t head, bool idle) {
    const int64_t begin = head * grid.width;
    const int64_t left = min(grid.width, grid.cols - begin) - threadIdx.x * N;
    count_ = idle || left <= 0 ? 0 : min(left, int64_t{N});
    col_ = begin + (count_ > 0 ? threadIdx.x * N : 0);
  }

  static constexpr __device__ int size() { return N; }
  __device__ int col() const { return col_; }
  __device__ bool Has(int i) const { return (kAligned ? 0 : i) < count_; }
  static __device__ float Sum(float value) { return RowReduce(value); }

  template <class Element>
  __device__ void Load(const Element* row, float* to) const {
    if constexpr (kAligned) {
      const auto pack = Pack<Element, N>::Load(row + col_);
      for (int i = 0; i < N; ++i) to[i] = Has(i) ? pack[i] : 0;
    } else {
      for (int i = 0; i < N; ++i) to[i] = Has(i) ? static_cast<float>(row[col_ + i]) : 0;
    }
  }

  template <class Element>
  __device__ void Store(const float* from, Element* row) const {
    Pack<Element, N> pack;
    for (int i = 0; i < N; ++i) {
      pack[i] = from[i];
      if (!kAligned && Has(i)) row[col_ + i] = from[i];
    }
    if (kAligned && Has(0)) pack.Store(row + col_);
  }

 private:
  int col_;
  int count_;
};

inline constexpr int kMostStripThreads = 256;

template <class Strip, class K>
__global__ void __launch_bounds__(kMostStripThreads)
    StripKernel(const __grid_constant__ K kernel, StripGrid grid) {
  const int64_t task = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const int64_t run = task / grid.heads();
  kernel.Task(min(run, grid.runs - 1), Strip(grid, task % grid.heads(), run >= grid.runs));
}

template <class Strip, class K>
void LaunchStripsAs(Stream& stream, const K& kernel) {
  const StripGrid grid = kernel.grid();
  const unsigned lanes = std::bit_ceil<unsigned>(CeilDiv(grid.width, Strip::kMost));
  LS_CHECK(lanes <= kMostStripThreads);
  const dim3 block = {lanes, std::max(128 / lanes, 1U)};
  LaunchGrid(stream, StripKernel<Strip, K>, CeilDiv(grid.runs * grid.heads(), block.y), block,
             kernel, grid);
}

// Only aligned bf16 gets wide loads.
template <int N = kWide, class K>
void LaunchStrips(Stream& stream, const K& kernel) {
  const StripGrid grid = kernel.grid();
  if (grid.dtype == DType::kF32) return LaunchStripsAs<PackOfHead<float, N, false>>(stream, kernel);
  grid.wide&& N > 1 ? LaunchStripsAs<PackOfHead<Bf16, N, (N > 1)>>(stream, kernel)
                    : LaunchStripsAs<PackOfHead<Bf16, N, false>>(stream, kernel);
}

}  // namespace lockstep::kernels
