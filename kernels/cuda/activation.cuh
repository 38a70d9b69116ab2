#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/pack.cuh"

// The work on one pack, for the plain kernels and for Hopper's epilogues.
namespace lockstep::kernels {

// The hardware's tanh is one instruction, and its 11 bits are enough for bf16.
template <class T>
__device__ float Tanh(float x) {
  if (std::is_same_v<T, float>) return tanhf(x);
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class T>
__device__ float Gate(const Curve& curve, float x) {
  if (std::is_same_v<T, float>) return curve.Gate(x);
  return 0.5F * Tanh<T>(x * (curve.linear / 2 + curve.cubic / 2 * (x * x))) + 0.5F;
}

template <class T, int N>
__device__ Pack<T, N> Activated(const Curve& curve, Pack<T, N> x) {
  for (int i = 0; i < N; ++i) x[i] *= Gate<T>(curve, x[i]);
  return x;
}

template <class T, int N>
__device__ Pack<T, N> Activated(const Curve& curve, Pack<T, N> x, const Pack<T, N>& up) {
  for (int i = 0; i < N; ++i) x[i] *= Gate<T>(curve, x[i]) * up[i];
  return x;
}

// Both replace their inputs by those inputs' gradients.
template <class T, int N>
__device__ void Differentiate(const Curve& curve, const Pack<T, N>& dy, Pack<T, N>& x) {
  for (int i = 0; i < N; ++i) x[i] = dy[i] * curve.Slope(x[i], Gate<T>(curve, x[i]));
}

template <class T, int N>
__device__ void Differentiate(const Curve& curve, const Pack<T, N>& dy, Pack<T, N>& x,
                              Pack<T, N>& up) {
  for (int i = 0; i < N; ++i) {
    const float gate = Gate<T>(curve, x[i]);
    const float dup = dy[i] * x[i] * gate;
    x[i] = dy[i] * (up[i] * curve.Slope(x[i], gate));
    up[i] = dup;
  }
}

}  // namespace lockstep::kernels
