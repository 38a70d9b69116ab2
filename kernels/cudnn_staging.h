#pragma once

#include "kernels/attention.h"

// What an attention kernel keeps in its scratch for cuDNN, ahead of cuDNN's own workspace.
namespace lockstep::kernels {

// A dense lse, where only a corner of the block is in the window; otherwise absent.
template <class Kernel>
Tensor CudnnStagedLse(const Kernel& k) {
  const int64_t live = LiveLength(k);
  return live < k.shape.length ? Tensor::Dense(DType::kF32, k.lse.rows, live) : Tensor{};
}

template <class Kernel>
int64_t CudnnStagingBytes(const Kernel& k) {
  return RoundUp(CudnnStagedLse(k).bytes(), 256);
}

}  // namespace lockstep::kernels
