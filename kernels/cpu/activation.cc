#include "kernels/activation.h"

#include "kernels/cpu/loops.h"
#include "kernels/fp8.h"

namespace lockstep::kernels {

void ActivationForward::OnCpu(Stream& stream) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const Curve curve(kind);
    const T* in = x.row<T>(row);
    T* out = y.row<T>(row);
    if (up) {
      const T* factor = up.row<T>(row);
#pragma omp simd
      for (int64_t i = 0; i < y.cols; ++i) out[i] = in[i] * curve.Gate(in[i]) * factor[i];
    } else {
#pragma omp simd
      for (int64_t i = 0; i < y.cols; ++i) out[i] = in[i] * curve.Gate(in[i]);
    }
  });
  if (amax) ComputeAmax{result(), amax}.OnCpu(stream);
}

void ActivationBackward::OnCpu(Stream& stream) const {
  ParallelRows(x, [&]<class T>(int64_t row) {
    const Curve curve(kind);
    const T* in = x.row<T>(row);
    const T* dout = dy.row<T>(row);
    T* din = dx.row<T>(row);
    if (up) {
      const T* factor = up.row<T>(row);
      T* dfactor = dup.row<T>(row);
#pragma omp simd
      for (int64_t i = 0; i < x.cols; ++i) {
        const float value = in[i];
        const float gradient = dout[i];
        const float gate = curve.Gate(value);
        din[i] = gradient * factor[i] * curve.Slope(value, gate);
        dfactor[i] = gradient * value * gate;
      }
    } else {
#pragma omp simd
      for (int64_t i = 0; i < x.cols; ++i) {
        din[i] = dout[i] * curve.Slope(in[i], curve.Gate(in[i]));
      }
    }
  });
  if (amax) ComputeAmax{result(), amax}.OnCpu(stream);
}

}  // namespace lockstep::kernels
