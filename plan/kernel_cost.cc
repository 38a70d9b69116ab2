#include "plan/kernel_cost.h"

#include <cmath>

#include "kernels/attention.h"
#include "kernels/fused_matmul.h"

namespace lockstep {
namespace {

// From attention's times on an H100 at three shapes: the lengths at which it runs at half its rate,
// and the width that does so to cuDNN's.
constexpr double kHalfRateLength = 340;
constexpr double kHalfRateLengthBackward = 1150;
constexpr double kHalfRateWidth = 73;

KernelKind KindByName(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  if (has("grouped_matmul")) return KernelKind::kGroupedMatmul;
  if (has("matmul")) return has("+") ? KernelKind::kFusedMatmul : KernelKind::kMatmul;
  if (name == "attention") return KernelKind::kAttention;
  if (name == "attention_backward") return KernelKind::kAttentionBackward;
  if (has("norm")) return KernelKind::kNorm;
  if (has("activation")) return KernelKind::kActivation;
  if (has("logit") || has("cross_entropy")) return KernelKind::kLoss;
  return name == "adamw" || name == "nesterov" || name == "descend" ? KernelKind::kOptimizer
                                                                    : KernelKind::kOther;
}

// The share of its best rate that the shape allows a GPU. It may also correct the kind.
template <class Attention>
double AttentionShare(const Attention& k, KernelKind& kind) {
  const kernels::AttentionShape& shape = k.shape;
  if (!kernels::SuitsCudnn(k.q.dtype, shape.head_dim, k.place.dropout.rate)) {
    kind = KernelKind::kPlainAttention;
    return 1;
  }
  const double length = shape.length * (shape.causal ? 1 : 2);
  if constexpr (requires { k.deterministic; }) {
    if (!k.deterministic) return length / (length + kHalfRateLengthBackward);
    kind = KernelKind::kOrderedAttentionBackward;
  }
  return length / (length + kHalfRateLength) * (1 + kHalfRateWidth / 128) /
         (1 + kHalfRateWidth / shape.head_dim);
}

// As a product, and a kernel that reads its result. 0 for a kernel that is no `Fused`.
template <class Fused, class Epilogue>
double SecondsApart(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec) {
  const auto fused = kernel.As<Fused>();
  if (!fused) return 0;
  return KernelSeconds(Instruction::Of(fused->product), buffers, spec) +
         KernelSeconds(Instruction::Of<Epilogue>(*fused), buffers, spec);
}

}  // namespace

KernelBound BoundOf(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec) {
  KernelKind kind = KindByName(kernel.name());
  auto bytes = static_cast<double>(kernel.kernel->bytes(kernel.operands));
  for (const auto& [tensor, written] : kernel.operands)
    bytes -= static_cast<double>(tensor.bytes()) * (1 - buffers[tensor.buffer].fill);
  const double moving = std::max(bytes, 0.0) / (1e9 * spec.copy_gb_s);
  const double flops = kernel.kernel->flops();
  if (flops == 0) return {kind, moving};

  const DType dtype = kernel.operands[0].tensor.dtype;
  double tflops = dtype == DType::kF32 ? spec.fp32_tflops : spec.bf16_tflops;
  if (IsFp8(dtype)) tflops = spec.fp8_tflops;
  if (spec.kind == DeviceKind::kCuda) {
    if (const auto forward = kernel.As<kernels::AttentionForward>())
      tflops *= AttentionShare(*forward, kind);
    if (const auto backward = kernel.As<kernels::AttentionBackward>())
      tflops *= AttentionShare(*backward, kind);
    if (kind == KernelKind::kPlainAttention) tflops = spec.fp32_tflops;
  }
  // Arithmetic and memory overlap well but not wholly. This matches an H100's products within 10%.
  return {kind, std::hypot(flops / (1e12 * tflops), moving)};
}

double KernelSeconds(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec) {
  using namespace kernels;
  if (!spec.epilogues) {
    const double apart =
        SecondsApart<MatmulActivation, ActivationForward>(kernel, buffers, spec) +
        SecondsApart<MatmulActivationBackward, ActivationBackward>(kernel, buffers, spec) +
        SecondsApart<MatmulCrossEntropy, CrossEntropy>(kernel, buffers, spec);
    if (apart > 0) return apart;
  }
  const auto [kind, seconds] = BoundOf(kernel, buffers, spec);
  return spec.launch_us / 1e6 + seconds / spec.efficiency[static_cast<int>(kind)];
}

}  // namespace lockstep
