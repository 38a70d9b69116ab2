#include "kernels/ordered_sum.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct OrderedSumPack : OrderedSum {
  __device__ void operator()(int64_t /*row*/, int64_t col) const {
    Pack<T, N> sums{};
#pragma unroll 4
    for (int64_t row = 0; row < parts.rows; ++row) {
      const auto values = Pack<T, N>::Load(parts, row, col);
      for (int i = 0; i < N; ++i) sums[i] += values[i];
    }
    sums.Store(y, 0, col);
  }
};

}  // namespace

void OrderedSum::OnCuda(Stream& stream) const {
  LaunchPacks<OrderedSumPack>(stream, *this, y, AllWide({parts, y}));
}

}  // namespace lockstep::kernels
