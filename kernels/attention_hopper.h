#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/attention.h"

// What the choice of a kernel and the memory plan must know of Hopper's attention.
namespace lockstep::kernels {

// The widths of the narrowest tiles that hold a head. They are alike, or MLA's 192 and 128.
struct HopperTiles {
  explicit HopperTiles(const AttentionShape& shape)
      : head_dim(static_cast<int>(RoundUp(std::max(shape.head_dim(), shape.value_dim()), 64))),
        value_dim(head_dim == 192 && shape.value_dim() <= 128 ? 128 : head_dim) {}

  // Whether the registers hold the gradients of 64 keys and of their values at once.
  static constexpr bool HoldDkAndDv(int head_dim, int value_dim) {
    return head_dim + value_dim <= 320;
  }

  int head_dim;
  int value_dim;
};

// Whether the backward kernel that finds all three gradients in one pass serves. If not, each side
// has passes of its own.
inline bool HopperHasOnePass(const AttentionBackward& k) {
  return !k.deterministic && HopperTiles(k.shape).head_dim <= 128 && k.shape.length % 128 == 0;
}

// Its scratch: dQ in f32, two numbers for each query of each head, and a task counter.
inline int64_t HopperOnePassBytes(const AttentionBackward& k) {
  return 4 * (k.q.rows * k.shape.heads * (HopperTiles(k.shape).head_dim + 2) + 1);
}

// The scratch of the forward kernel, and of the backward one in several passes: a task counter for
// each launch, then with documents each query's first key, and then the statistics.
struct HopperScratch {
  static constexpr int kCounters = 4;

  template <class Kernel>
  explicit HopperScratch(const Kernel& k) {
    if constexpr (std::is_same_v<Kernel, AttentionBackward>) {
      statistics = Tensor::Dense(DType::kF32, int64_t{k.shape.sequences} * k.shape.heads,
                                 2 * (RoundUp(k.shape.length, 128) + 128));
    }
    statistics.offset = RoundUp(4 * (kCounters + k.ends.size()), 256);
  }

  int64_t bytes() const { return statistics.offset + statistics.bytes(); }

  // For each head, two numbers a query, and padding for a tile that passes the sequence's end.
  Tensor statistics;
};

}  // namespace lockstep::kernels
