#pragma once

#include "kernels/attention.h"

namespace lockstep::kernels {

// False, with nothing launched, where cuDNN cannot run the kernel.
bool TryCudnn(Stream& stream, const AttentionForward& kernel);
bool TryCudnn(Stream& stream, const AttentionBackward& kernel);

}  // namespace lockstep::kernels
