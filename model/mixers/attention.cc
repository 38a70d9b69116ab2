#include "model/mixers/attention.h"

#include <array>
#include <cmath>

#include "graph/logit_sources.h"
#include "graph/ops/attention.h"
#include "graph/ops/gated_norm.h"
#include "graph/ops/linear.h"
#include "graph/ops/norm.h"
#include "graph/ops/rope.h"
#include "graph/ops/split_heads.h"
#include "kernels/rope.h"

namespace lockstep {

Value AttentionSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  const Axis kv = Axis::KvHeads(kv_heads, head_dim);
  const Axis queries = Axis::Heads(heads, (gated ? 2 : 1) * head_dim);
  const auto qkv = Linear(b, x, {{names.q, queries}, {names.k, kv}, {names.v, kv}},
                          {qkv_bias, model.transposed});
  if (qk_norm == kNoNorm) {
    const bool own_keys = heads == kv_heads;  // keys that heads share stay as they are
    DeclareLogitSource(b, qkv[0], 0, head_dim, own_keys ? 0.5F : 1);
    if (own_keys) DeclareLogitSource(b, qkv[1], 0, head_dim, 0.5F);
  }
  const std::vector<Value> halves =
      gated ? SplitHeads(b, qkv[0], {{1, head_dim}, {1, head_dim}}) : std::vector{qkv[0]};
  const auto position = [&](Value y, const char* norm) {
    if (qk_norm == kEachHead) y = model.norm.Apply(b.Scope(norm), y);
    if (qk_norm == kAllHeads) y = JointRmsNorm(b.Scope(norm), y, model.norm.eps);
    return rope ? Rope(b, y, rope->OptionsFor(head_dim)) : y;
  };
  const Value q = position(halves[0], "q_norm");
  const Value k = position(qkv[1], "k_norm");
  const bool usual = score_dim == 0 || score_dim == head_dim;
  const Value attended =
      Attention(b, q, k, qkv[2],
                {.scale = usual ? 0 : 1 / std::sqrt(static_cast<float>(score_dim)),
                 .window = static_cast<int>(window),
                 .dropout = dropout},
                sinks);
  return Linear(model.ToResidual(b.Scope(names.out)),
                gated ? GateHeads(b, attended, halves[1]) : attended, x.axis(),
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
  if (s.window > 0 && window > 0) window = s.window;
  if (rope) LS_TRY(rope->Override(s));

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
  traits.Add("qk_norm", std::array{"false", "true", "over all heads"}[qk_norm]);
  if (score_dim > 0) traits.Add("query_pre_attn_scalar", score_dim);
  if (gated) traits.Add("gated attention", true);
  if (sinks) traits.Add("sinks", true);
  if (rope) rope->Describe(traits);
  if (window > 0) traits.Add("model.window", window, Traits::kBranchMay);
  traits.Add("attention_dropout", dropout, Traits::kOnTraining);
}

}  // namespace lockstep
