#pragma once

#include "kernels/attention.h"

namespace lockstep::kernels {

// What an attention kernel keeps in its scratch for cuDNN, ahead of cuDNN's own workspace.
struct CudnnStaging {
  template <class Kernel>
  explicit CudnnStaging(const Kernel& k) {
    const int64_t live = LiveLength(k);
    if (k.ends) bias = Tensor::Dense(DType::kBf16, k.shape.sequences * live, RoundUp(live, 8));
    if (live < k.shape.length) lse = Tensor::Dense(DType::kF32, k.lse.rows, live);
    lse.offset = RoundUp(bias.bytes(), 256);
  }

  int64_t bytes() const { return lse.offset + RoundUp(lse.bytes(), 256); }

  // cuDNN is told of documents by a bias on its scores, made for each call. Its modifiers of scores
  // would need no memory, but as of 9.19 give wrong gradients if they read a value for each key.
  Tensor bias;
  // A dense lse, where only a corner of the block is in the window.
  Tensor lse;
};

}  // namespace lockstep::kernels
