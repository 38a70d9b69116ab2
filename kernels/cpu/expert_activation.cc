#include "kernels/expert_activation.h"

#include "kernels/activation.h"
#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void ExpertActivation::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const float weight = weights.data<float>()[entry];
    const T* gate = halves.row<T>(row);
    const T* up = gate + y.cols;
    T* out = y.row<T>(row);
#pragma omp simd
    for (int64_t i = 0; i < y.cols; ++i) out[i] = gate[i] * Sigmoid(gate[i]) * up[i] * weight;
  });
}

void ExpertActivationBackward::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const Curve curve(Nonlinearity::kSilu);
    const float weight = weights.data<float>()[entry];
    const T* in = halves.row<T>(row);
    T* din = dhalves.row<T>(row);
    T* out = y.row<T>(row);
    float dweight = 0;
#pragma omp simd reduction(+ : dweight)
    for (int64_t i = 0; i < y.cols; ++i) {
      const float gate = in[i];
      const float up = in[y.cols + i];
      const float dy = out[i];
      const float open = Sigmoid(gate);
      dweight += dy * gate * open * up;
      out[i] = gate * open * up * weight;
      din[i] = dy * weight * up * curve.Slope(gate, open);
      din[y.cols + i] = dy * weight * gate * open;
    }
    dweights.data<float>()[entry] = dweight;
  });
}

}  // namespace lockstep::kernels
