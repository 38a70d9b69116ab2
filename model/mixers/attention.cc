#include "model/mixers/attention.h"

#include "graph/ops/attention.h"
#include "graph/ops/linear.h"
#include "graph/ops/rope.h"
#include "kernels/rope.h"
#include "model/family.h"

namespace lockstep {

Value AttentionSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  const Axis kv = Axis::KvHeads(kv_heads, head_dim);
  const auto qkv =
      Linear(b, x, {{names.q, Axis::Heads(heads, head_dim)}, {names.k, kv}, {names.v, kv}},
             {qkv_bias, model.transposed});
  const auto position = [&](Value y, const char* norm) {
    if (qk_norm) y = model.norm.Apply(b.Scope(norm), y);
    return rope ? Rope(b, y, rope->Frequencies(head_dim)) : y;
  };
  const Value q = position(qkv[0], "q_norm");
  const Value k = position(qkv[1], "k_norm");
  const Value attended = Attention(b, q, k, qkv[2], {.window = static_cast<int>(window), .dropout = dropout});
  return Linear(model.ToResidual(b.Scope(names.out)), attended, x.axis(),
                {out_bias, model.transposed});
}

// Sizes that followed from others go on doing so, unless they are set too.
Status AttentionSpec::Override(const ModelSettings& s, int64_t hidden_before,
                               const ModelSpec& model) {
  const bool heads_fill_width = heads * head_dim == hidden_before;
  const bool ungrouped = heads == kv_heads;
  if (s.heads > 0) heads = s.heads;
  kv_heads = s.kv_heads > 0 ? s.kv_heads : ungrouped ? heads : kv_heads;
  head_dim = s.head_dim > 0 ? s.head_dim : heads_fill_width ? model.hidden / heads : head_dim;
  if (s.dropout) dropout = static_cast<float>(*s.dropout);
  if (s.rope_theta != 0) {
    if (!rope)
      return BadInput("model.rope_theta is set, but ", model.family->name,
                      " has no rotary positions");
    if (s.rope_theta < 1) return BadInput("model.rope_theta must be 1 or more, such as 500000");
    rope->theta = s.rope_theta;
    rope->theta_is_set = true;
  }

  if (heads % kv_heads != 0)
    return BadInput("model.heads (", heads, ") must be a multiple of model.kv_heads (", kv_heads,
                    ")");
  if (head_dim < 1 || head_dim > kernels::kMaxHeadDim)
    return BadInput("model.head_dim (", head_dim, ") must be from 1 to ", kernels::kMaxHeadDim);
  if (rope && head_dim % 2 != 0)
    return BadInput("model.head_dim (", head_dim, ") must be even, for rotary positions");
  return OkStatus();
}

void AttentionSpec::Describe(const ModelSpec& /*model*/, Traits& traits) const {
  traits.Add("model.heads", heads);
  traits.Add("model.kv_heads", kv_heads);
  traits.Add("model.head_dim", head_dim);
  traits.Add("qkv_bias", qkv_bias);
  traits.Add("out_bias", out_bias);
  traits.Add("qk_norm", qk_norm);
  if (rope) rope->Describe(traits);
  if (window > 0) traits.Add("sliding_window", window, Traits::kBranchMay);
  traits.Add("attention_dropout", dropout, Traits::kOnTraining);
}

}  // namespace lockstep
