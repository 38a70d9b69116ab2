#pragma once

#include "kernels/attention.h"

// FlashAttention on the tensor cores of any card, for bf16 heads whose widths are multiples of 8,
// without dropout. It skips the tiles that a mask hides, and its bits never vary.
namespace lockstep::kernels {

void RunOnMma(Stream& stream, const AttentionForward& kernel);
// Its scratch is as large as `lse`.
void RunOnMma(Stream& stream, const AttentionBackward& kernel);

}  // namespace lockstep::kernels
