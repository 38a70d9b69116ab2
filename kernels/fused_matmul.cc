#include "kernels/fused_matmul.h"

#include <initializer_list>

#include "kernels/alignment.h"

namespace lockstep::kernels {
namespace {

// `has_variant` says whether Hopper's kernel has this epilogue for this form of GEMM. `matrices`
// are those that the epilogue reads and writes.
Choice ChooseFused(const Target& target, const Matmul& gemm, bool has_variant,
                   std::initializer_list<Tensor> matrices) {
  if (const Choice own = gemm.Choose(target); own.backend == Backend::kPlain) return own;
  if (!target.hopper_kernels) return {Backend::kUnfused, "fused GEMMs need Hopper's kernels"};
  if (gemm.c.dtype != DType::kBf16) return {Backend::kUnfused, "fused GEMMs need bf16"};
  if (!has_variant || gemm.transpose_a || gemm.accumulate)
    return {Backend::kUnfused, "Hopper's kernels lack this epilogue"};
  if (!AllWide({gemm.a, gemm.b}) || !AllWide(matrices))
    return {Backend::kUnfused, "fused GEMMs need widths that are multiples of 8"};
  return {Backend::kHopper};
}

}  // namespace

Choice MatmulActivation::Choose(const Target& target) const {
  const bool has_form = gemm.transpose_b && gemm.a.dtype != DType::kE5M2;
  return ChooseFused(target, gemm, has_form, {x, up, y});
}

Choice MatmulActivationBackward::Choose(const Target& target) const {
  const bool has_form =
      !gemm.bias && gemm.a.dtype == (gemm.transpose_b ? DType::kE5M2 : DType::kBf16);
  return ChooseFused(target, gemm, has_form && (!up || !sums), {x, up, dx, dup});
}

Choice MatmulCrossEntropy::Choose(const Target& target) const {
  const bool has_form = gemm.transpose_b && gemm.a.dtype == DType::kBf16 && !gemm.bias;
  return ChooseFused(target, gemm, has_form && !statistics, {logits});
}

Choice MatmulLatentKeys::Choose(const Target& target) const {
  const bool has_form = gemm.transpose_b && gemm.a.dtype == DType::kBf16 && !gemm.bias;
  return ChooseFused(target, gemm, has_form && sizes.wide(), {rotary, k, v});
}

}  // namespace lockstep::kernels
