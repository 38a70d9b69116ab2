#include "kernels/cross_entropy.h"

#include "kernels/cpu/long_sum.h"
#include "kernels/cpu/loops.h"
#include "kernels/math.h"

namespace lockstep::kernels {
namespace {

// `target` counts from the start of the slice.
template <class T>
RowStatistics Measure(const T* logits, int64_t count, int64_t target) {
  const float max = Largest(logits, count);
  const float sum = LongSum(count, [&](int64_t i) { return Exp(logits[i] - max); });
  return {max, sum, target >= 0 && target < count ? float{logits[target]} : 0};
}

}  // namespace

void LogitStatistics::OnCpu(Stream& /*stream*/) const {
  ParallelRows(logits, [&]<class T>(int64_t row) {
    statistics.data<RowStatistics>()[row] =
        Measure(logits.row<T>(row), slice.count, *targets.row<int>(row) - slice.first);
  });
}

void CrossEntropy::OnCpu(Stream& /*stream*/) const {
  ParallelRows(logits, [&]<class T>(int64_t row) {
    T* x = logits.row<T>(row);
    const int64_t target = *targets.row<int>(row) - slice.first;
    const RowStatistics whole = statistics ? CombineSlices(row) : Measure(x, slice.count, target);
    WriteRow(row, whole);
    if (!scale) return;

#pragma omp simd
    for (int64_t i = 0; i < slice.count; ++i) x[i] = Exp(x[i] - whole.max);
    if (target >= 0 && target < slice.count)
      x[target] = Exp(whole.target - whole.max) - TargetDrop(whole);
    std::fill(x + slice.count, x + logits.cols, T(0));
  });
}

}  // namespace lockstep::kernels
