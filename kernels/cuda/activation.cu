#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct ForwardPack : ActivationForward {
  __device__ void operator()(int64_t row, int64_t col) const {
    auto values = Pack<T, N>::Load(x, row, col);
    values = up ? Activated(Curve(kind), values, Pack<T, N>::Load(up, row, col))
                : Activated(Curve(kind), values);
    values.Store(y, row, col);
    AmaxFinder<T> finder;
    finder.See(values);
    finder.Report(amax);
  }
};

template <class T, int N>
struct BackwardPack : ActivationBackward {
  __device__ void operator()(int64_t row, int64_t col) const {
    auto values = Pack<T, N>::Load(x, row, col);
    const auto gradients = Pack<T, N>::Load(dy, row, col);
    AmaxFinder<T> finder;
    if (up) {
      auto factors = Pack<T, N>::Load(up, row, col);
      Differentiate(Curve(kind), gradients, values, factors);
      factors.Store(dup, row, col);
      finder.See(factors);
    } else {
      Differentiate(Curve(kind), gradients, values);
    }
    values.Store(dx, row, col);
    finder.See(values);
    finder.Report(amax);
  }
};

}  // namespace

void ActivationForward::OnCuda(Stream& stream) const {
  ResetAmax(amax, stream);
  LaunchPacks<ForwardPack>(stream, *this, y, AllWide({x, up, y}));
}

void ActivationBackward::OnCuda(Stream& stream) const {
  ResetAmax(amax, stream);
  LaunchPacks<BackwardPack>(stream, *this, x, AllWide({x, up, dy, dx, dup}));
}

}  // namespace lockstep::kernels
