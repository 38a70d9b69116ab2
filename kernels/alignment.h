#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "core/tensor.h"

namespace lockstep::kernels {

// The elements that a CUDA thread moves at once where alignment allows: 16 bytes of bf16.
inline constexpr int kWide = 8;

// Whether every row of every tensor that is present consists of whole, aligned packs of kWide.
// Buffers are aligned, so a Program's views give the same answer before they have addresses.
inline bool AllWide(std::initializer_list<Tensor> tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& t) {
    const bool aligned = (reinterpret_cast<uintptr_t>(t.base) + t.offset) % 16 == 0;
    return !t || (aligned && t.cols % kWide == 0 && t.stride % kWide == 0);
  });
}

}  // namespace lockstep::kernels
