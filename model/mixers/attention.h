#pragma once

#include <optional>

#include "model/mixers/rope.h"
#include "model/spec.h"

namespace lockstep {

// Multi-head attention, or GQA.
struct AttentionSpec : PartOf<AttentionSpec> {
  enum QkNorm { kNoNorm, kEachHead, kAllHeads };
  // Neighbours of one name are runs of rows of one tensor.
  struct Names {
    std::string q = "q_proj";
    std::string k = "k_proj";
    std::string v = "v_proj";
    std::string out = "o_proj";
  };

  AttentionSpec() { scope = "self_attn"; }

  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;
  Status Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) override;
  void Describe(const ModelSpec& model, Traits& traits) const override;

  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t head_dim = 1;
  bool qkv_bias = false;
  bool out_bias = false;
  QkNorm qk_norm = kNoNorm;
  int64_t score_dim = 0;  // whose root divides the scores; 0 is head_dim
  bool sinks = false;
  bool gated = false;  // each head's queries come with a sigmoid gate for its output
  std::optional<RopeSpec> rope;
  int64_t window = 0;  // a query sees so many keys, ending with its own; 0 is all
  float dropout = 0;
  Names names;
};

// The attention of the blocks without a window. Those with one have a copy of it.
inline AttentionSpec& AttentionOf(ModelSpec& m) {
  return m.parts.Edit<AttentionSpec>(kFullAttention);
}

inline RopeSpec& RopeOf(AttentionSpec& a) { return a.rope ? *a.rope : a.rope.emplace(); }

}  // namespace lockstep
