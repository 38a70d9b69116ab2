#pragma once

#include "core/device/cuda/runtime.h"
#include "kernels/adapted_matmul.h"
#include "kernels/attention.h"
#include "kernels/block_matmul.h"
#include "kernels/clamped_experts.h"
#include "kernels/expert_activation.h"
#include "kernels/fused_matmul.h"
#include "kernels/gram.h"

// Kernels for compute capability 9.0 alone. They are built where CUTLASS is found.
namespace lockstep::kernels::hopper {

// Each takes only the cases for which its kernel's Choose answers Backend::kHopper.
void Run(const GroupedMatmul& kernel, Stream& stream);
void Run(const BlockMatmul& kernel, Stream& stream);
template <class Activation>
void Run(const ActivatedMatmul<Activation>& kernel, Stream& stream);
template <class Activation>
void Run(const ActivatedMatmul<Activation, BlockMatmul>& kernel, Stream& stream);
void Run(const Gram& kernel, Stream& stream);
void Run(const MatmulLatentKeys& kernel, Stream& stream);
void Run(const MatmulActivation& kernel, Stream& stream);
void Run(const MatmulActivationBackward& kernel, Stream& stream);
void Run(const AdaptedMatmulThen<ActivationForward>& kernel, Stream& stream);
void Run(const AdaptedMatmulThen<ActivationBackward>& kernel, Stream& stream);
void Run(const MatmulCrossEntropy& kernel, Stream& stream);
void Run(const AttentionForward& kernel, Stream& stream);
void Run(const AttentionBackward& kernel, Stream& stream);

// The part of Run for a kernel that HopperHasOnePass declines.
void RunInPasses(const AttentionBackward& kernel, Stream& stream);

// False, with nothing launched, if the kernel chooses another implementation.
template <class K>
bool RunIfChosen(const K& kernel, Stream& stream) {
  if (kernel.Choose(stream.target()).backend != Backend::kHopper) return false;
  if constexpr (LOCKSTEP_WITH_CUTLASS) Run(kernel, stream);  // or else no Target chooses it
  return true;
}

}  // namespace lockstep::kernels::hopper
