#pragma once

#include <cmath>

#include "kernels/kernel.h"
#include "kernels/random.h"
#include "kernels/rope.h"

// Scaled dot-product attention with grouped queries (GQA). q, out and their gradients are
// [sequences · length, heads · head_dim]; k and v have kv_heads; lse, each row's log-sum-exp, is
// f32 [sequences · heads, length].
//
// `ends`, if present, is i32 [sequences, length]: for each key, the place in the whole sequence
// where the next document starts. A query that sees no key gets an lse that gives it no weight.
namespace lockstep::kernels {

struct AttentionShape {
  int sequences = 0;
  int length = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool causal = true;

  auto operator<=>(const AttentionShape&) const = default;  // NOLINT(modernize-use-nullptr)

  LS_PORTABLE int group() const { return heads / kv_heads; }
  LS_PORTABLE float scale() const { return 1 / sqrtf(static_cast<float>(head_dim)); }
  LS_PORTABLE int64_t Row(int sequence, int index) const {
    return int64_t{sequence} * length + index;
  }
  LS_PORTABLE int64_t LseIndex(int sequence, int head, int index) const {
    return (int64_t{sequence} * heads + head) * length + index;
  }
  double ForwardFlops() const {
    return (causal ? 2.0 : 4.0) * sequences * length * length * heads * head_dim;
  }

  LS_SCALARS(sequences, length, heads, kv_heads, head_dim, causal)
};

// Where this block lies in the whole attention, and the dropout of its probabilities.
struct AttentionPlace {
  DropoutMask dropout;
  int first_head = 0;
  int first_query = 0;
  int first_key = 0;

  LS_PORTABLE float Kept(int sample, int head, int query, int key) const {
    return dropout.Factor(sample, first_query + query, first_head + head, first_key + key);
  }

  LS_SCALARS(dropout, first_head, first_query, first_key)
};

// The block's queries from this one on lie in later documents than the key. It may be negative.
template <class Kernel>
LS_PORTABLE int Reach(const Kernel& k, int sequence, int key) {
  return k.ends ? k.ends.template row<int>(sequence)[key] - k.place.first_query : k.shape.length;
}

// cuDNN is told of documents by a bias on its scores, made for each call. Its modifiers of scores
// would need no memory, but as of 9.19 give wrong gradients if they read a value for each key.
template <class Kernel>
Tensor DocumentBiasOf(const Kernel& k) {
  if (!k.ends) return {};
  return Tensor::Dense(DType::kBf16, k.q.rows, RoundUp(k.shape.length, 8));
}

struct AttentionForward {
  static constexpr const char* kName = "attention";

  In q;
  In k;
  In v;
  In samples;  // i32, a sequence each; read only for dropout
  Out out;
  Out lse;
  AttentionShape shape;
  AttentionPlace place;
  In ends;

  double flops() const { return shape.ForwardFlops(); }
  Choice Choose(const Target& target) const;
  Pricing PricingOn(const Target& target) const;
  int64_t ScratchBytes(const Target& target) const;
  LS_SCALARS(shape, place)
  auto operands() { return std::tie(q, k, v, samples, ends, out, lse); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Folds the attention over one more block of keys into that over the blocks so far.
struct AttentionMerge {
  static constexpr const char* kName = "attention_merge";

  In block;
  In block_lse;
  Out out;  // f32
  Out lse;
  AttentionShape shape;

  // The new log-sum-exp, and the weights of the old result and of the block in the new one.
  struct Blend {
    LS_PORTABLE Blend(float old_lse, float added_lse)
        : lse(fmaxf(old_lse, added_lse) + log1pf(expf(-fabsf(old_lse - added_lse)))),
          of_old(expf(old_lse - lse)),
          of_block(expf(added_lse - lse)) {}
    float lse, of_old, of_block;
  };

  LS_SCALARS(shape)
  auto operands() { return std::tie(block, block_lse, out, lse); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// For one block of a larger attention, `out` and `lse` are those of the whole.
struct AttentionBackward {
  static constexpr const char* kName = "attention_backward";

  In q;
  In k;
  In v;
  In samples;
  In out;
  In lse;
  In dout;
  Out dq;
  Out dk;
  Out dv;
  AttentionShape shape;
  AttentionPlace place;
  In ends;
  bool deterministic = false;

  double flops() const { return 2 * shape.ForwardFlops(); }  // scores computed again do not count
  Choice Choose(const Target& target) const;
  Pricing PricingOn(const Target& target) const;
  int64_t ScratchBytes(const Target& target) const;
  LS_SCALARS(shape, place, deterministic)
  auto operands() { return std::tie(q, k, v, samples, ends, out, lse, dout, dq, dk, dv); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
