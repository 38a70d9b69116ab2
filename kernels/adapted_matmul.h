#pragma once

#include <algorithm>
#include <tuple>
#include <type_traits>

#include "kernels/alignment.h"
#include "kernels/fused_matmul.h"
#include "kernels/kernel.h"
#include "kernels/matmul.h"

// A GEMM with LoRA's product, in the form that can take an activation as its epilogue.
namespace lockstep::kernels {

// c = a · b + bias + low · factor, where `factor` is transposed as b is. With 2 parts, each half of
// c has its own half of low's columns and of the transposed factor's rows, as a gate and an up
// projection do.
struct AdaptedMatmul {
  static constexpr const char* kName = "adapted_matmul";
  static constexpr Traits kTraits = {.kind = KernelKind::kMatmul};

  Matmul base;  // which does not accumulate
  In low;
  In factor;
  int64_t parts = 1;

  // Calls run(gemm) for each plain GEMM. One with a bias cannot add to its result.
  template <class Run>
  void ForEachGemm(const Run& run) const {
    if (base.bias) run(base);
    const auto part_of = [&](const Tensor& t, int64_t i) {
      return t.Cols(i * t.cols / parts, t.cols / parts);
    };
    for (int64_t i = 0; i < parts; ++i) {
      Matmul own = base;
      own.a = part_of(low, i);
      own.b = factor.Part(i, parts);
      own.bias = Tensor{};
      own.c = part_of(base.c, i);
      own.accumulate = static_cast<bool>(base.bias);
      run(own);
    }
    Matmul adding = base;
    adding.accumulate = true;
    if (!base.bias) run(adding);
  }

  double flops() const {
    double sum = 0;
    ForEachGemm([&](const Matmul& gemm) { sum += gemm.flops(); });
    return sum;
  }
  int64_t extra_bytes() const { return 2 * base.c.bytes(); }
  int64_t ScratchBytes(const Target& target) const {
    int64_t most = 0;
    ForEachGemm([&](const Matmul& gemm) { most = std::max(most, gemm.ScratchBytes(target)); });
    return most;
  }

  LS_SCALARS(base, parts)
  auto operands() { return std::tuple_cat(base.operands(), std::tie(low, factor)); }
  void OnAnyDevice(Stream& stream) const {
    ForEachGemm([&](const Matmul& gemm) { Launch(stream, gemm); });
  }
};

// That GEMM, and on its result an ActivationForward or an ActivationBackward. On Hopper they are
// one kernel, in which the adapter's product is a further step along K.
template <class Activation>
struct AdaptedMatmulThen : WithEpilogue<Activation, AdaptedMatmul> {
  using Unadapted = std::conditional_t<std::is_same_v<Activation, ActivationForward>,
                                       MatmulActivation, MatmulActivationBackward>;
  static constexpr const char* kName = "adapted_matmul+activation";

  using Activation::kind;
  using WithEpilogue<Activation, AdaptedMatmul>::gemm;

  Unadapted WithoutAdapter() const {
    Unadapted kernel;
    static_cast<Activation&>(kernel) = *this;
    kernel.gemm = gemm.base;
    return kernel;
  }

  int64_t extra_bytes() const { return WithoutAdapter().extra_bytes(); }
  Choice Choose(const Target& target) const {
    const Choice own = WithoutAdapter().Choose(target);
    if (own.backend != Backend::kHopper) return own;
    if (!AllWide({gemm.low, gemm.factor}) || (gemm.parts > 1 && !this->up))
      return {Backend::kUnfused, "fused GEMMs need a lora.rank that is a multiple of 8"};
    return own;
  }
  int64_t ScratchBytes(const Target& target) const {
    return std::max(gemm.ScratchBytes(target), WithoutAdapter().ScratchBytes(target));
  }

  LS_SCALARS(gemm, kind)
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
