#include "kernels/distillation.h"

#include <algorithm>

#include "kernels/cpu/long_sum.h"
#include "kernels/cpu/loops.h"
#include "kernels/math.h"

namespace lockstep::kernels {

void MeasureLogitPair::OnCpu(Stream& /*stream*/) const {
  ParallelRows(logits, [&]<class T>(int64_t row) {
    const T* s = logits.row<T>(row);
    const T* t = pair.teacher.row<T>(row);
    const int64_t count = pair.slice.count;
    const int64_t target = *pair.targets.row<int>(row) - pair.slice.first;
    const float coldness = pair.coldness;
    const float max = Largest(s, count);
    const float teacher_max = Largest(t, count);
    const auto of_teacher = [=](int64_t i) { return Exp((t[i] - teacher_max) * coldness); };
    statistics.data<PairStatistics>()[row] = {
        max,
        teacher_max,
        LongSum(count, [=](int64_t i) { return Exp(s[i] - max); }),
        LongSum(count, [=](int64_t i) { return Exp((s[i] - max) * coldness); }),
        LongSum(count, of_teacher),
        LongSum(count,
                [=](int64_t i) { return of_teacher(i) * ((t[i] - teacher_max) - (s[i] - max)); }),
        target >= 0 && target < count ? float{s[target]} : 0};
  });
}

void DistillationLoss::OnCpu(Stream& /*stream*/) const {
  ParallelRows(logits, [&]<class T>(int64_t row) {
    T* s = logits.row<T>(row);
    const T* t = pair.teacher.row<T>(row);
    const int64_t count = pair.slice.count;
    const int64_t target = *pair.targets.row<int>(row) - pair.slice.first;
    const PairStatistics whole = CombineSlices(row);
    WriteLosses(row, whole);
    const Slopes slopes = SlopesOf(row, whole);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) s[i] = slopes.At(s[i], t[i]);
    if (target >= 0 && target < count) s[target] = slopes.At(whole.target, t[target]) - slopes.drop;
    std::fill(s + count, s + logits.cols, T(0));
  });
}

}  // namespace lockstep::kernels
