#include "kernels/activation.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct ForwardPack : ActivationForward {
  __device__ void operator()(int64_t row, int64_t col) const {
    const Curve curve(kind);
    auto values = Pack<T, N>::Load(x, row, col);
    if (up) {
      const auto factors = Pack<T, N>::Load(up, row, col);
      for (int i = 0; i < N; ++i) values[i] *= curve.Gate(values[i]) * factors[i];
    } else {
      for (int i = 0; i < N; ++i) values[i] *= curve.Gate(values[i]);
    }
    values.Store(y, row, col);
  }
};

template <class T, int N>
struct BackwardPack : ActivationBackward {
  __device__ void operator()(int64_t row, int64_t col) const {
    const Curve curve(kind);
    const auto values = Pack<T, N>::Load(x, row, col);
    auto gradients = Pack<T, N>::Load(dy, row, col);
    if (up) {
      auto factors = Pack<T, N>::Load(up, row, col);
      for (int i = 0; i < N; ++i) {
        const float gate = curve.Gate(values[i]);
        const float dfactor = gradients[i] * values[i] * gate;
        gradients[i] *= factors[i] * curve.Slope(values[i], gate);
        factors[i] = dfactor;
      }
      factors.Store(dup, row, col);
    } else {
      for (int i = 0; i < N; ++i) gradients[i] *= curve.Slope(values[i], curve.Gate(values[i]));
    }
    gradients.Store(dx, row, col);
  }
};

}  // namespace

void ActivationForward::OnCuda(Stream& stream) const {
  WithPacks(y.dtype, AllWide({x, up, y}),
            [&]<class T, int N>() { ForEachPack<N>(stream, y, ForwardPack<T, N>{*this}); });
}

void ActivationBackward::OnCuda(Stream& stream) const {
  WithPacks(x.dtype, AllWide({x, up, dy, dx, dup}),
            [&]<class T, int N>() { ForEachPack<N>(stream, x, BackwardPack<T, N>{*this}); });
}

}  // namespace lockstep::kernels
