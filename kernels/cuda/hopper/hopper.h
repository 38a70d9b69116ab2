#pragma once

#include "core/device/cuda/runtime.h"
#include "kernels/attention.h"
#include "kernels/cuda/pack.cuh"
#include "kernels/expert_activation.h"
#include "kernels/fused_matmul.h"

// Kernels for compute capability 9.0 alone. They are built where CUTLASS is found.
namespace lockstep::kernels::hopper {

// For operands whose rows are whole, aligned runs of 16 bytes, and activations in bf16.
void Run(const GroupedMatmul& kernel, Stream& stream);
void Run(const ActivatedMatmul<ExpertActivation>& kernel, Stream& stream);
void Run(const ActivatedMatmul<ExpertActivationBackward>& kernel, Stream& stream);
void Run(const MatmulActivation& kernel, Stream& stream);
void Run(const MatmulActivationBackward& kernel, Stream& stream);
void Run(const MatmulCrossEntropy& kernel, Stream& stream);
// For a head_dim of 64 or 128 and a length that is a multiple of 128, without dropout. It is not
// deterministic.
void Run(const AttentionBackward& kernel, Stream& stream);

// Runs the kernel and returns true, if this build, this card and its matrices allow.
template <class K>
bool Try(const K& kernel, std::initializer_list<Tensor> matrices, Stream& stream) {
  if constexpr (LOCKSTEP_WITH_CUTLASS) {
    if (cuda::Attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
        matrices.begin()->dtype != DType::kF32 && AllWide(matrices)) {
      Run(kernel, stream);
      return true;
    }
  }
  return false;
}

}  // namespace lockstep::kernels::hopper
