#pragma once

#include <cfloat>

#include "kernels/cross_entropy.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/math.h"

// The work of a whole block on one row.
namespace lockstep::kernels {

// `target` counts from the start of the slice.
template <class T, int N, int kThreads>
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

template <class T, int N, int kThreads>
__device__ void LossAndGradient(const CrossEntropy& k, int64_t row) {
  T* logits = k.logits.row<T>(row);
  const int count = k.slice.count;
  const int target = *k.targets.row<int>(row) - k.slice.first;
  const RowStatistics whole =
      k.statistics ? k.CombineSlices(row) : Measure<T, N, kThreads>(logits, count, target);
  if (threadIdx.x == 0) k.WriteRow(row, whole);
  if (!k.scale) return;

  const float drop = k.TargetDrop(whole);
  // Backwards, since the end of the row is what the cache most likely still holds.
#pragma unroll 4
  for (int col = k.logits.cols - (threadIdx.x + 1) * N; col >= 0; col -= kThreads * N) {
    auto x = Pack<T, N>::Load(logits + col);
    for (int i = 0; i < N; ++i) x[i] = Exp(x[i] - whole.max);
    if (col + N > count || (target >= col && target < col + N)) {
      for (int i = 0; i < N; ++i) {
        x[i] = col + i >= count ? 0 : x[i] - (col + i == target ? drop : 0);
      }
    }
    x.Store(logits + col);
  }
}

}  // namespace lockstep::kernels
