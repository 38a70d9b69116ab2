#pragma once

#include <array>

#include "core/device/device.h"
#include "core/tensor.h"

namespace lockstep::kernels {

// sums[j] += Σ_i parts[i, j], for f32 parts of few rows. It needs no scratch. Up to three `sums` of
// one length take the columns in turn.
void AddParts(Stream& stream, const Tensor& parts, const std::array<Tensor, 3>& sums);

}  // namespace lockstep::kernels
