#include "kernels/clamped_experts.h"

#include "kernels/cpu/loops.h"
#include "kernels/reduce.h"

namespace lockstep::kernels {

void ClampedActivation::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const float weight = weights.data<float>()[entry];
    const T* in = halves.row<T>(row);
    const T* added = BiasOf<T>(ExpertOf(row));
    T* out = y.row<T>(row);
    for (int64_t i = 0; i < y.cols; ++i)
      out[i] = curve.At(in[2 * i] + added[2 * i], in[2 * i + 1] + added[2 * i + 1]).value * weight;
  });
}

void ClampedActivationBackward::OnCpu(Stream& /*stream*/) const {
  const ClampedActivation& k = forward;
  ParallelRows(k.y, [&]<class T>(int64_t row) {
    const int entry = *k.entries.row<int>(row);
    if (entry < 0) return;
    const float weight = k.weights.data<float>()[entry];
    const T* in = k.halves.row<T>(row);
    const T* added = k.BiasOf<T>(k.ExpertOf(row));
    T* din = dhalves.row<T>(row);
    T* out = k.y.row<T>(row);
    float dweight = 0;
    for (int64_t i = 0; i < k.y.cols; ++i) {
      const auto f = k.curve.At(in[2 * i] + added[2 * i], in[2 * i + 1] + added[2 * i + 1]);
      const float dy = out[i];
      dweight += dy * f.value;
      out[i] = f.value * weight;
      din[2 * i] = dy * weight * f.by_gate;
      din[2 * i + 1] = dy * weight * f.by_up;
    }
    dweights.data<float>()[entry] = dweight;
  });
}

void GroupedColumnSum::OnCpu(Stream& stream) const {
  const int64_t groups = starts.rows - 1;
  for (int64_t group = 0; group < groups; ++group) {
    const Tensor rows = x.Rows(Begin(group), Begin(group + 1) - Begin(group));
    if (rows) ColumnSum{rows, sums.Flat().Part(group, groups)}.OnCpu(stream);
  }
}

}  // namespace lockstep::kernels
