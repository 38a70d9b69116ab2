#pragma once

#include "kernels/attention.h"

namespace lockstep::kernels {

// For a kernel that chose cuDNN. False, with nothing launched, if cuDNN refuses it all the same.
bool TryCudnn(Stream& stream, const AttentionForward& kernel);
bool TryCudnn(Stream& stream, const AttentionBackward& kernel);

// A row for each query, with 0 for the keys of its own document.
void FillDocumentBias(Stream& stream, const Tensor& ends, int first_query, const Tensor& bias);

}  // namespace lockstep::kernels
