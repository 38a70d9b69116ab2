#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/alignment.h"
#include "kernels/grouped_matmul.h"

// A routing weight scales the narrow row between an expert's two GEMMs, and not the wide one
// after them. So the second GEMM's output is not needed for the weight's gradient.
namespace lockstep::kernels {

// y = silu(gate) · up · weights[entry]. Rows with a negative entry are left alone.
struct ExpertActivation {
  static constexpr const char* kName = "expert_activation";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In halves;   // [rows, 2 · width]: gate, then up
  In entries;  // i32, a row each
  In weights;  // f32, dense
  Out y;

  bool wide() const { return AllWide({halves, y}); }
  auto operands() { return std::tie(halves, entries, weights, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

struct ExpertActivationBackward {
  static constexpr const char* kName = "expert_activation_backward";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In halves;
  In entries;
  In weights;
  Out y;         // comes as its gradient, and leaves as itself
  Out dhalves;   // may be `halves`
  Out dweights;  // only at these entries

  bool wide() const { return AllWide({halves, y, dhalves}); }
  auto operands() { return std::tie(halves, entries, weights, y, dhalves, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// A GEMM, and on its result an ExpertActivation, a ClampedActivation or the backward pass of
// either. On Hopper they are one kernel.
template <class Activation, class Gemm = GroupedMatmul>
struct ActivatedMatmul {
  static constexpr const char* kName = "activated_grouped_matmul";
  static constexpr Traits kTraits = {.kind = KernelKind::kGroupedMatmul};
  static constexpr bool kBackward = requires(Activation k) { k.dhalves; };
  static constexpr bool kInBlocks = !std::is_same_v<Gemm, GroupedMatmul>;
  static constexpr int64_t kColsOfAPart = 256;  // of a weight's gradient, on Hopper

  Gemm gemm;
  Activation activation;

  double flops() const { return gemm.flops(); }
  int64_t extra_bytes() const { return -gemm.c.bytes(); }
  Choice Choose(const Target& target) const {
    if (const Choice own = gemm.Choose(target); own.backend != Backend::kHopper) return own;
    if (gemm.form != (kBackward ? GroupedMatmul::kInputGradient : GroupedMatmul::kForward))
      return {Backend::kUnfused, "Hopper's kernels lack this epilogue"};
    if (!activation.wide())
      return {Backend::kUnfused, "fused GEMMs need widths that are multiples of 8"};
    // Hopper's tile has a block of gates beside a block of up projections.
    if (kInBlocks && std::is_same_v<Activation, ExpertActivation> &&
        gemm.c.cols % kColsOfAPart != 0)
      return {Backend::kUnfused, "fused FP8 experts need widths that are multiples of 128"};
    return {Backend::kHopper};
  }
  Pricing PricingOn(const Target& target) const {
    Pricing pricing = gemm.PricingOn(target);
    if (target.cuda() && Choose(target).backend != Backend::kHopper) ++pricing.launches;
    return pricing;
  }
  int64_t ScratchBytes(const Target& target) const {
    const int64_t parts = kBackward ? gemm.c.rows * CeilDiv(gemm.c.cols, kColsOfAPart) : 0;
    return std::max(gemm.ScratchBytes(target), 4 * (parts + 1));
  }
  LS_SCALARS(gemm, activation)
  auto operands() { return std::tuple_cat(gemm.operands(), activation.operands()); }
  void RunUnfused(Stream& stream) const {
    Launch(stream, gemm);
    Launch(stream, activation);
  }
  void OnCpu(Stream& stream) const { RunUnfused(stream); }
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
