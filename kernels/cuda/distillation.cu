#include "kernels/alignment.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/distillation.h"

// One block takes one row.
namespace lockstep::kernels {
namespace {

constexpr int kThreads = 512;
constexpr float kBelowAnyLogit = -1e30F;  // and yet differences from it are finite

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    MeasurePairs(const __grid_constant__ MeasureLogitPair k) {
  const int64_t row = blockIdx.x;
  const int count = k.pair.slice.count;
  const float coldness = k.pair.coldness;
  PairStatistics own = {kBelowAnyLogit, kBelowAnyLogit};
  for (int col = threadIdx.x * N; col < count; col += kThreads * N) {
    auto s = Pack<T, N>::Load(k.logits, row, col);
    auto t = Pack<T, N>::Load(k.pair.teacher, row, col);
    if (col + N > count) {
      for (int i = 0; i < N; ++i) {
        if (col + i >= count) s[i] = t[i] = kBelowAnyLogit;
      }
    }
    float max = own.max;
    float teacher_max = own.teacher_max;
    for (int i = 0; i < N; ++i) {
      max = fmaxf(max, s[i]);
      teacher_max = fmaxf(teacher_max, t[i]);
    }
    own = own.From(max, teacher_max, coldness);
    for (int i = 0; i < N; ++i) {
      const float of_teacher = Exp((t[i] - teacher_max) * coldness);
      own.sum += Exp(s[i] - max);
      own.soft_sum += Exp((s[i] - max) * coldness);
      own.teacher_sum += of_teacher;
      own.gap += of_teacher * ((t[i] - teacher_max) - (s[i] - max));
    }
  }

  const float max = RowReduce(own.max, Larger{});
  own = own.From(max, RowReduce(own.teacher_max, Larger{}), coldness);
  own.sum = RowReduce(own.sum);
  own.soft_sum = RowReduce(own.soft_sum);
  own.teacher_sum = RowReduce(own.teacher_sum);
  own.gap = RowReduce(own.gap);
  if (threadIdx.x != 0) return;
  const int64_t target = *k.pair.targets.row<int>(row) - k.pair.slice.first;
  own.target = target >= 0 && target < count ? float{k.logits.row<T>(row)[target]} : 0;
  k.statistics.data<PairStatistics>()[row] = own;
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    FinishPairs(const __grid_constant__ DistillationLoss k) {
  const int64_t row = blockIdx.x;
  const int count = k.pair.slice.count;
  const int target = *k.pair.targets.row<int>(row) - k.pair.slice.first;
  const PairStatistics whole = k.CombineSlices(row);
  if (threadIdx.x == 0) k.WriteLosses(row, whole);
  const DistillationLoss::Slopes slopes = k.SlopesOf(row, whole);
  for (int col = threadIdx.x * N; col < k.logits.cols; col += kThreads * N) {
    auto s = Pack<T, N>::Load(k.logits, row, col);
    const auto t = Pack<T, N>::Load(k.pair.teacher, row, col);
    for (int i = 0; i < N; ++i) s[i] = slopes.At(s[i], t[i]);
    if (col + N > count || (target >= col && target < col + N)) {
      for (int i = 0; i < N; ++i)
        s[i] = col + i >= count ? 0 : s[i] - (col + i == target ? slopes.drop : 0);
    }
    s.Store(k.logits, row, col);
  }
}

}  // namespace

void MeasureLogitPair::OnCuda(Stream& stream) const {
  WithPacks(logits.dtype, AllWide({logits, pair.teacher}), [&]<class T, int N>() {
    LaunchGrid(stream, MeasurePairs<T, N>, logits.rows, kThreads, *this);
  });
}

void DistillationLoss::OnCuda(Stream& stream) const {
  WithPacks(logits.dtype, AllWide({logits, pair.teacher}), [&]<class T, int N>() {
    LaunchGrid(stream, FinishPairs<T, N>, logits.rows, kThreads, *this);
  });
}

}  // namespace lockstep::kernels
