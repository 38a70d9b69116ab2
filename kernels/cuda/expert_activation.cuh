#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/pack.cuh"
#include "kernels/expert_activation.h"

// The work on one pack, for the plain kernels and for Hopper's epilogues.
namespace lockstep::kernels {

template <class T, int N>
__device__ void Activate(const ExpertActivation& k, int64_t row, int col, float weight,
                         Pack<T, N> gate, const Pack<T, N>& up) {
  for (int i = 0; i < N; ++i) gate[i] *= Sigmoid(gate[i]) * up[i] * weight;
  gate.Store(k.y, row, col);
}

// Returns this pack's share of the weight's gradient.
template <class T, int N>
__device__ float Differentiate(const ExpertActivationBackward& k, int64_t row, int col,
                               float weight, const Pack<T, N>& gate, const Pack<T, N>& up,
                               const Pack<T, N>& dy) {
  const Curve curve(Nonlinearity::kSilu);
  Pack<T, N> y, dgate, dup;
  float dweight = 0;
  for (int i = 0; i < N; ++i) {
    const float open = Sigmoid(gate[i]);
    dweight += dy[i] * (gate[i] * open * up[i]);
    y[i] = gate[i] * open * up[i] * weight;
    dgate[i] = dy[i] * weight * up[i] * curve.Slope(gate[i], open);
    dup[i] = dy[i] * weight * (gate[i] * open);
  }
  y.Store(k.y, row, col);
  dgate.Store(k.dhalves, row, col);
  dup.Store(k.dhalves, row, k.y.cols + col);
  return dweight;
}

}  // namespace lockstep::kernels
