#pragma once

#include <compare>

#include "kernels/kernel.h"

namespace lockstep::kernels {

// The variant of attention that a model asks for. It goes unchanged from the op to the kernel.
struct AttentionOptions {
  int head_dim = 0;   // of queries and keys, up to kMaxHeadDim
  int value_dim = 0;  // of values and results, up to kMaxHeadDim; 0 is head_dim
  float scale = 0;    // multiplies the scores, and is positive; 0 is 1 / √head_dim
  int window = 0;     // the query at position p sees the keys from p - window + 1 on; 0 is none
  float dropout = 0;  // the share of the probabilities that is dropped

  auto operator<=>(const AttentionOptions&) const = default;  // NOLINT(modernize-use-nullptr)

  LS_SCALARS(head_dim, value_dim, scale, window, dropout)
};

}  // namespace lockstep::kernels
