#pragma once

#include "kernels/clamped_experts.h"
#include "kernels/cuda/pack.cuh"

// The work on one pack of M halves, for the plain kernels and for Hopper's epilogues. `col` is the
// pack's column in the halves, and it gives half as many columns of y.
namespace lockstep::kernels {

template <class T, int M>
__device__ void Activate(const ClampedActivation& k, int64_t row, int col, float weight,
                         const Pack<T, M>& halves, const Pack<T, M>& bias) {
  Pack<T, M / 2> y;
  for (int i = 0; i < M; i += 2)
    y[i / 2] = k.curve.At(halves[i] + bias[i], halves[i + 1] + bias[i + 1]).value * weight;
  y.Store(k.y, row, col / 2);
}

// Returns this pack's share of the weight's gradient.
template <class T, int M>
__device__ float Differentiate(const ClampedActivationBackward& k, int64_t row, int col,
                               float weight, const Pack<T, M>& halves, const Pack<T, M>& bias,
                               const Pack<T, M / 2>& dy) {
  Pack<T, M / 2> y;
  Pack<T, M> dhalves;
  float dweight = 0;
  for (int i = 0; i < M; i += 2) {
    const auto f = k.forward.curve.At(halves[i] + bias[i], halves[i + 1] + bias[i + 1]);
    dweight += dy[i / 2] * f.value;
    y[i / 2] = f.value * weight;
    dhalves[i] = dy[i / 2] * weight * f.by_gate;
    dhalves[i + 1] = dy[i / 2] * weight * f.by_up;
  }
  y.Store(k.forward.y, row, col / 2);
  dhalves.Store(k.dhalves, row, col);
  return dweight;
}

}  // namespace lockstep::kernels
