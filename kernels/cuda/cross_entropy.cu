#include "kernels/cross_entropy.h"

#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/math.h"

// One block takes one row.
namespace lockstep::kernels {
namespace {

constexpr int kThreads = 1024;

// `target` counts from the start of the slice.
template <class T, int N>
__device__ RowStatistics Measure(const T* logits, int count, int64_t target) {
  const float at_target = target >= 0 && target < count ? float{logits[target]} : 0;
  float max = -FLT_MAX;
  float sum = 0;
#pragma unroll 4
  for (int col = threadIdx.x * N; col < count; col += kThreads * N) {
    auto x = Pack<T, N>::Load(logits + col);
    if (col + N > count) {
      for (int i = 0; i < N; ++i) x[i] = col + i < count ? x[i] : -FLT_MAX;
    }
    float new_max = max;
    for (int i = 0; i < N; ++i) new_max = fmaxf(new_max, x[i]);
    sum *= Exp(max - new_max);
    max = new_max;
    for (int i = 0; i < N; ++i) sum += Exp(x[i] - max);
  }
  const float row_max = RowReduce(max, Larger{});
  return {row_max, RowReduce(sum * Exp(max - row_max)), at_target};
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads) MeasureRows(LogitStatistics k) {
  const int64_t row = blockIdx.x;
  const RowStatistics statistics =
      Measure<T, N>(k.logits.row<T>(row), k.slice.count, *k.targets.row<int>(row) - k.slice.first);
  if (threadIdx.x == 0) k.statistics.data<RowStatistics>()[row] = statistics;
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads) LossAndGradient(CrossEntropy k) {
  const int64_t row = blockIdx.x;
  T* logits = k.logits.row<T>(row);
  const int count = k.slice.count;
  const bool valid = *k.targets.row<int>(row) >= 0;
  const int target = *k.targets.row<int>(row) - k.slice.first;
  const RowStatistics whole =
      k.statistics ? k.CombineSlices(row) : Measure<T, N>(logits, count, target);
  if (threadIdx.x == 0) {
    *k.losses.row<float>(row) = valid ? logf(whole.sum) + (whole.max - whole.target) : 0;
  }
  if (!k.scale) return;

  const float weight = valid ? *k.scale.data<float>() : 0;
  const float factor = weight / whole.sum;
  // Backwards, since the end of the row is what the cache most likely still holds.
#pragma unroll 4
  for (int col = k.logits.cols - (threadIdx.x + 1) * N; col >= 0; col -= kThreads * N) {
    auto x = Pack<T, N>::Load(logits + col);
    for (int i = 0; i < N; ++i) x[i] = factor * Exp(x[i] - whole.max);
    if (col + N > count || (target >= col && target < col + N)) {
      for (int i = 0; i < N; ++i) {
        x[i] = col + i >= count ? 0 : x[i] - (col + i == target ? weight : 0);
      }
    }
    x.Store(logits + col);
  }
}

}  // namespace

void LogitStatistics::OnCuda(Stream& stream) const {
  WithPacks(logits.dtype, AllWide({logits}), [&]<class T, int N>() {
    LaunchGrid(stream, MeasureRows<T, N>, logits.rows, kThreads, *this);
  });
}

void CrossEntropy::OnCuda(Stream& stream) const {
  WithPacks(logits.dtype, AllWide({logits}), [&]<class T, int N>() {
    LaunchGrid(stream, LossAndGradient<T, N>, logits.rows, kThreads, *this);
  });
}

}  // namespace lockstep::kernels
