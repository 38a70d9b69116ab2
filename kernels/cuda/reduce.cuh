#pragma once

#include "core/device.h"
#include "core/tensor.h"

namespace lockstep::kernels {

// sums[j] += Σ_i parts[i, j], for f32 parts of few rows. It needs no scratch.
void AddParts(Stream& stream, const Tensor& parts, const Tensor& sums);

}  // namespace lockstep::kernels
