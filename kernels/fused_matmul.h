#pragma once

#include <algorithm>

#include "kernels/activation.h"
#include "kernels/cross_entropy.h"
#include "kernels/latent_keys.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

// A GEMM, and the kernel that takes its result. On Hopper, that work is the GEMM's epilogue.
// Elsewhere, at odd sizes and for variants that Hopper's kernels lack, the two run one after the
// other.
namespace lockstep::kernels {

template <class Then, class Gemm = Matmul>
struct WithEpilogue : Then {
  using Epilogue = Then;
  static constexpr Traits kTraits = {.kind = KernelKind::kFusedMatmul};

  Gemm gemm;

  double flops() const { return gemm.flops(); }
  int64_t ScratchBytes(const Target& target) const { return gemm.ScratchBytes(target); }
  auto operands() { return std::tuple_cat(gemm.operands(), Then::operands()); }

  void RunUnfused(Stream& stream) const {
    Launch(stream, gemm);
    Launch<Then>(stream, *this);
  }
  void OnCpu(Stream& stream) const { RunUnfused(stream); }
};

// x, and `up` beside it, are the GEMM's c.
struct MatmulActivation : WithEpilogue<ActivationForward> {
  static constexpr const char* kName = "matmul+activation";

  int64_t extra_bytes() const { return -gemm.c.bytes(); }
  Choice Choose(const Target& target) const;
  LS_SCALARS(gemm, kind)
  void OnCuda(Stream& stream) const;
};

// dy is the GEMM's c, which may stay unwritten.
struct MatmulActivationBackward : WithEpilogue<ActivationBackward> {
  static constexpr const char* kName = "matmul+activation_backward";
  static constexpr int64_t kRowsOfAPart = 32;  // of the sums, on Hopper

  Out sums;

  bool CanSum() const { return !dup; }
  int64_t extra_bytes() const { return -2 * gemm.c.bytes(); }
  Choice Choose(const Target& target) const;
  int64_t ScratchBytes(const Target& target) const {
    return std::max({gemm.ScratchBytes(target), ColumnSum{dx, sums}.ScratchBytes(target),
                     256 + sums.bytes() * RoundUp(dx.rows, 256) / kRowsOfAPart});
  }
  LS_SCALARS(gemm, kind)
  auto operands() { return std::tuple_cat(WithEpilogue::operands(), std::tie(sums)); }

  void RunUnfused(Stream& stream) const {
    WithEpilogue::RunUnfused(stream);
    if (sums) Launch(stream, ColumnSum{dx, sums});
  }
  void OnCpu(Stream& stream) const { RunUnfused(stream); }
  void OnCuda(Stream& stream) const;
};

// The logits are the GEMM's c, and span the whole vocabulary.
struct MatmulCrossEntropy : WithEpilogue<CrossEntropy> {
  static constexpr const char* kName = "matmul+cross_entropy";
  static constexpr int64_t kColsOfAPart = 192;  // of a row's sum, on Hopper

  int64_t extra_bytes() const { return -logits.bytes(); }
  Choice Choose(const Target& target) const;
  int64_t ScratchBytes(const Target& target) const {
    return std::max(gemm.ScratchBytes(target),
                    256 + losses.bytes() * (CeilDiv(logits.cols, kColsOfAPart) + 2));
  }
  LS_SCALARS(gemm, slice, z_weight)
  void OnCuda(Stream& stream) const;
};

// kv is the GEMM's c, which may stay unwritten.
struct MatmulLatentKeys : WithEpilogue<LatentKeys> {
  static constexpr const char* kName = "matmul+latent_keys";

  int64_t extra_bytes() const { return -2 * gemm.c.bytes(); }
  Choice Choose(const Target& target) const;
  LS_SCALARS(gemm, sizes)
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
