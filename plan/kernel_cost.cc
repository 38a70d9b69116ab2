#include "plan/kernel_cost.h"

#include <cmath>

namespace lockstep {

KernelBound BoundOf(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec) {
  const auto [kind, share] = kernel.kernel->PricingOn(spec.target(), kernel.operands);
  const double moving = kernel.LikelyBytes(buffers) / (1e9 * spec.copy_gb_s);
  const double flops = kernel.kernel->flops();
  if (flops == 0) return {kind, moving};

  const DType dtype = kernel.operands[0].tensor.dtype;
  const bool in_f32 = dtype == DType::kF32 || kind == KernelKind::kPlainAttention;
  double tflops = in_f32 ? spec.fp32_tflops : spec.bf16_tflops;
  if (IsFp8(dtype)) tflops = spec.fp8_tflops;
  // Arithmetic and memory overlap well but not wholly. This matches an H100's GEMMs within 10%.
  return {kind, std::hypot(flops / (1e12 * (tflops * share)), moving)};
}

double KernelSeconds(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec) {
  if (!spec.epilogues) {
    double apart = 0;
    for (const Kernel::Pointer& part : kernel.kernel->Unfused(kernel.operands))
      apart += KernelSeconds({.kernel = part, .operands = part->OwnOperands()}, buffers, spec);
    if (apart > 0) return apart;
  }
  const auto [kind, seconds] = BoundOf(kernel, buffers, spec);
  return spec.launch_us / 1e6 + seconds / spec.efficiency[static_cast<int>(kind)];
}

}  // namespace lockstep
