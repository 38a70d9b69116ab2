#pragma once

#include "kernels/expert_activation.h"

// Kernels for compute capability 9.0 alone. They are built where CUTLASS is found.
namespace lockstep::kernels::hopper {

// For bf16 operands whose rows are whole, aligned runs of 16 bytes.
void Run(const GroupedMatmul& kernel, Stream& stream);
void Run(const ActivatedMatmul<ExpertActivation>& kernel, Stream& stream);
void Run(const ActivatedMatmul<ExpertActivationBackward>& kernel, Stream& stream);

}  // namespace lockstep::kernels::hopper
