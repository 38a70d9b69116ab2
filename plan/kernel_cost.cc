#include "plan/kernel_cost.h"

#include <cmath>

#include "compiler/layer_costs.h"

namespace lockstep {
namespace {

// Assumed: the launches that take as long as a small copy to the host, the host's waking, and the
// start of a kernel on an idle device.
constexpr int64_t kLaunchesOfAHostWait = 5;

kernels::Pricing PricingOf(const Instruction& i, const Target& target, int64_t document_tokens) {
  if (const auto k = i.As<kernels::AttentionForward>())
    return k->PricingOn(target, document_tokens);
  if (const auto k = i.As<kernels::AttentionBackward>())
    return k->PricingOn(target, document_tokens);
  return i.kernel->PricingOn(target, i.operands);
}

}  // namespace

KernelBound BoundOf(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec,
                    int64_t document_tokens) {
  const auto [kind, share, launches, host_waits] =
      PricingOf(kernel, spec.target(), document_tokens);
  const double overhead = static_cast<double>(launches + (host_waits ? kLaunchesOfAHostWait : 0)) *
                          spec.launch_us / 1e6;
  const double moving = kernel.LikelyBytes(buffers) / (1e9 * spec.copy_gb_s);
  const double flops = kernel.kernel->flops();
  if (flops == 0) return {kind, moving, overhead};

  const DType dtype = kernel.operands[0].tensor.dtype;
  const bool in_f32 = dtype == DType::kF32 || kind == KernelKind::kPlainAttention;
  double tflops = in_f32 ? spec.fp32_tflops : spec.bf16_tflops;
  if (IsFp8(dtype)) tflops = spec.fp8_tflops;
  // Arithmetic and memory overlap well but not wholly. This matches an H100's GEMMs within 10%.
  return {kind, std::hypot(flops / (1e12 * (tflops * share)), moving), overhead};
}

double KernelSeconds(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec,
                     int64_t document_tokens) {
  if (!spec.epilogues) {
    double apart = 0;
    for (const Kernel::Pointer& part : kernel.kernel->Unfused(kernel.operands))
      apart += KernelSeconds({.kernel = part, .operands = part->OwnOperands()}, buffers, spec);
    if (apart > 0) return apart;
  }
  const auto [kind, seconds, overhead] = BoundOf(kernel, buffers, spec, document_tokens);
  return overhead + seconds / spec.efficiency[static_cast<int>(kind)];
}

double LikelyFlopsPerToken(const Job& job) {
  const Settings& s = job.settings;
  double flops = job.FlopsPerToken();
  if (!s.data.mask_documents || s.plan.document_tokens == 0) return flops;
  for (const Instruction& i : KernelsOfASequence(job)) {
    if (const auto mask = AttentionMaskOf(i))
      flops -= (1 - mask->LikelyShare(s.plan.document_tokens)) * i.kernel->flops() /
               static_cast<double>(s.data.seq_len);
  }
  return flops;
}

std::optional<kernels::AttentionMask> AttentionMaskOf(const Instruction& i) {
  const auto mask = [](const auto& k) { return kernels::AttentionMask{k.shape, k.place}; };
  if (const auto k = i.As<kernels::AttentionForward>()) return mask(*k);
  if (const auto k = i.As<kernels::AttentionBackward>()) return mask(*k);
  return std::nullopt;
}

}  // namespace lockstep
