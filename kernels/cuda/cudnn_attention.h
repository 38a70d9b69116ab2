#pragma once

#include "kernels/attention.h"

namespace lockstep::kernels {

// For a kernel that chose cuDNN. False, with nothing launched, if cuDNN refuses it all the same.
bool TryCudnn(Stream& stream, const AttentionForward& kernel);
bool TryCudnn(Stream& stream, const AttentionBackward& kernel);

}  // namespace lockstep::kernels
