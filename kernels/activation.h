#pragma once

#include "kernels/kernel.h"
#include "kernels/math.h"

namespace lockstep::kernels {

enum class Nonlinearity { kSilu, kGeluTanh };

// Both nonlinearities are x · sigmoid(x · (linear + cubic · x²)).
struct Curve {
  float linear;
  float cubic;

  LS_PORTABLE explicit Curve(Nonlinearity kind)
      : linear(kind == Nonlinearity::kSilu ? 1 : 1.59576912F),  // 2 · sqrt(2 / π)
        cubic(kind == Nonlinearity::kSilu ? 0 : 0.044715F * linear) {}

  LS_PORTABLE float Gate(float x) const { return Sigmoid(x * (linear + cubic * x * x)); }
  LS_PORTABLE float Slope(float x, float gate) const {
    return gate + x * (gate - gate * gate) * (linear + 3 * cubic * (x * x));
  }
};

// y = f(x), times `up` if that is present.
struct ActivationForward {
  static constexpr const char* kName = "activation";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In x;
  In up;
  Out y;
  Nonlinearity kind = Nonlinearity::kSilu;
  Out amax;

  Tensor result() const { return y; }

  LS_SCALARS(kind)
  auto operands() { return std::tie(x, up, y, amax); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

struct ActivationBackward {
  static constexpr const char* kName = "activation_backward";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In x;
  In up;
  In dy;
  Out dx;
  Out dup;
  Nonlinearity kind = Nonlinearity::kSilu;
  Out amax;

  // Absent unless dup, if there is one, lies beside dx.
  Tensor result() const { return dup ? dx.JoinedWith(dup) : Tensor(dx); }

  LS_SCALARS(kind)
  auto operands() { return std::tie(x, up, dy, dx, dup, amax); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
