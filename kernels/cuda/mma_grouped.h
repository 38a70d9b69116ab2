#pragma once

#include "kernels/grouped_matmul.h"

namespace lockstep::kernels {

// The grouped GEMM on the tensor cores of any card, for bf16 with aligned rows. The device reads
// the groups' sizes, so it is one launch, and the host does not wait.
void RunOnMma(Stream& stream, const GroupedMatmul& kernel);

}  // namespace lockstep::kernels
