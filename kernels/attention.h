#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/attention_options.h"
#include "kernels/kernel.h"
#include "kernels/random.h"
#include "kernels/rope.h"

// Scaled dot-product attention with grouped queries (GQA). q is [sequences · length, heads ·
// head_dim], and out has heads of value_dim; k and v have kv_heads of those two widths. lse, each
// row's log-sum-exp, is f32 [sequences · heads, length].
//
// `ends`, if present, is i32 [sequences, length]: for each key, the place in the whole sequence
// where the next document starts. A query that sees no key gets a finite out, and an lse that gives
// it no weight in a merge. A price takes the documents to have `document_tokens` in the mean.
namespace lockstep::kernels {

struct AttentionShape {
  int sequences = 0;
  int length = 0;
  int heads = 0;
  int kv_heads = 0;
  AttentionOptions options;
  bool causal = true;  // false for a block whose keys all come before its queries

  auto operator<=>(const AttentionShape&) const = default;  // NOLINT(modernize-use-nullptr)

  LS_PORTABLE int group() const { return heads / kv_heads; }
  LS_PORTABLE int head_dim() const { return options.head_dim; }
  LS_PORTABLE int value_dim() const {
    return options.value_dim > 0 ? options.value_dim : head_dim();
  }
  LS_PORTABLE float scale() const {
    return options.scale != 0 ? options.scale : 1 / sqrtf(static_cast<float>(head_dim()));
  }
  LS_PORTABLE int64_t Row(int sequence, int index) const {
    return int64_t{sequence} * length + index;
  }
  LS_PORTABLE int64_t LseIndex(int sequence, int head, int index) const {
    return (int64_t{sequence} * heads + head) * length + index;
  }

  LS_SCALARS(sequences, length, heads, kv_heads, options, causal)
};

// Where this block lies in the whole attention, which its window and its dropout mask follow.
struct AttentionPlace {
  uint64_t key = 0;  // the random key of the dropout mask
  int first_head = 0;
  int first_query = 0;
  int first_key = 0;

  LS_SCALARS(key, first_head, first_query, first_key)
};

// What dropout multiplies a probability by.
template <class Kernel>
LS_PORTABLE float Kept(const Kernel& k, int sequence, int head, int query, int key) {
  const DropoutMask mask = {k.shape.options.dropout, k.place.key};
  if (mask.rate == 0) return 1;
  return mask.Factor(*k.samples.template row<int>(sequence), k.place.first_query + query,
                     k.place.first_head + head, k.place.first_key + key);
}

// The block's queries from this one on lie in later documents than the key. It may be negative.
template <class Kernel>
LS_PORTABLE int Reach(const Kernel& k, int sequence, int key) {
  return k.ends ? k.ends.template row<int>(sequence)[key] - k.place.first_query : k.shape.length;
}

// The window in the block's own indices: it lets a query see a key if query - key is less. It is
// `length` if it hides nothing, and 1 - `length` if it hides the whole block.
template <class Kernel>
LS_PORTABLE int LocalWindow(const Kernel& k) {
  const int length = k.shape.length;
  if (k.shape.options.window == 0) return length;
  const int64_t window = int64_t{k.shape.options.window} - k.place.first_query + k.place.first_key;
  return window >= length ? length : (window > -length ? static_cast<int>(window) : 1 - length);
}

// The block's queries from this one on do not see the key, for their document or their window.
template <class Kernel>
LS_PORTABLE int FirstBlindQuery(const Kernel& k, int sequence, int key) {
  const int by_document = Reach(k, sequence, key);
  const int by_window = key + LocalWindow(k);
  return by_document < by_window ? by_document : by_window;
}

// The window leaves only the block's first so many queries and its last so many keys any work.
template <class Kernel>
int LiveLength(const Kernel& k) {
  return std::min(k.shape.length, k.shape.length + LocalWindow(k) - 1);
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

  double flops() const;
  Choice Choose(const Target& target) const;
  Pricing PricingOn(const Target& target, int64_t document_tokens = 0) const;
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
    LS_PORTABLE Blend(float old_lse, float added_lse) : lse(old_lse) {
      if (added_lse == -INFINITY) return;  // as old_lse may be too
      lse = fmaxf(old_lse, added_lse) + log1pf(expf(-fabsf(old_lse - added_lse)));
      of_old = expf(old_lse - lse);
      of_block = expf(added_lse - lse);
    }
    float lse;
    float of_old = 1;
    float of_block = 0;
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

  double flops() const;  // scores computed again do not count
  Choice Choose(const Target& target) const;
  Pricing PricingOn(const Target& target, int64_t document_tokens = 0) const;
  int64_t ScratchBytes(const Target& target) const;
  LS_SCALARS(shape, place, deterministic)
  auto operands() { return std::tie(q, k, v, samples, ends, out, lse, dout, dq, dk, dv); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
