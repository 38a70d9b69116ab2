#include "model/mixers/latent_attention.h"

#include <cmath>

#include "graph/logit_sources.h"
#include "graph/ops/attention.h"
#include "graph/ops/latent_keys.h"
#include "graph/ops/linear.h"
#include "graph/ops/norm.h"
#include "kernels/rope.h"

namespace lockstep {
namespace {

constexpr float kLatentNormEps = 1e-6;  // whatever rms_norm_eps says

}  // namespace

Value LatentAttentionSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  std::vector<Projection> down = {{"kv_a_proj_with_mqa", Axis::Plain(kv_latent)},
                                  {"kv_a_proj_with_mqa", Axis::Plain(rotary_dim)}};
  if (q_latent > 0) down.push_back({"q_a_proj", Axis::Plain(q_latent)});
  const std::vector<Value> latents = Linear(b, x, down, {.bias = bias});
  const auto turned = [&](const Builder& scope, Value y, int64_t first) {
    if (!rope) return y;
    RopeOptions turn = rope->OptionsFor(rotary_dim);
    turn.interleaved = interleaved;
    turn.first = static_cast<int>(first);
    return Rope(scope, y, turn);
  };
  const Value rotary = turned(b, latents[1], 0);
  const Value kv_normed = RmsNorm(b.Scope("kv_a_layernorm"), latents[0], kLatentNormEps);

  // The heads are many times as wide as the latents, so they are computed again and not saved.
  const Builder up = b.Recomputed();
  const Axis queries = Axis::Heads(heads, plain_dim + rotary_dim);
  const Value projected =
      q_latent == 0
          ? Linear(b.Scope("q_proj"), x, queries)
          : Linear(up.Scope("q_b_proj"),
                   RmsNorm(b.Scope("q_a_layernorm"), latents[2], kLatentNormEps), queries);
  const Value q = turned(q_latent == 0 ? b : up, projected, plain_dim);
  const Value kv =
      Linear(up.Scope("kv_b_proj"), kv_normed, Axis::Heads(heads, plain_dim + value_dim));
  DeclareLogitSource(b, projected, 0, plain_dim, 0.5F);
  DeclareLogitSource(b, kv, 0, plain_dim, 0.5F);
  DeclareLogitSource(b, projected, plain_dim, rotary_dim, 1);  // all heads share the rotary key
  const auto [k, v] = LatentKeys(up, kv, rotary, value_dim);

  const auto scale =
      static_cast<float>((rope ? rope->ScoreFactor() : 1) / std::sqrt(queries.width));
  const Value attended = Attention(b, q, k, v, {.scale = scale, .dropout = dropout});
  return Linear(model.ToResidual(b.Scope("o_proj")), attended, x.axis(), {.bias = bias});
}

Status LatentAttentionSpec::Override(const ModelSettings& s, int64_t /*hidden_before*/,
                                     const ModelSpec& /*model*/) {
  if (s.heads > 0) heads = s.heads;
  if (s.kv_heads > 0 && s.kv_heads != heads)
    return BadInput("model.kv_heads is set, but latent attention has as many as model.heads");
  if (s.head_dim > 0) {
    plain_dim = value_dim = s.head_dim;
    rotary_dim = RoundUp(CeilDiv(s.head_dim, 2), 2);
  }
  if (s.kv_latent > 0) kv_latent = s.kv_latent;
  q_latent = s.q_latent.value_or(q_latent);
  if (s.dropout) dropout = static_cast<float>(*s.dropout);
  if (rotary_dim % 2 != 0 || std::max(plain_dim + rotary_dim, value_dim) > kernels::kMaxHeadDim) {
    return BadInput("model.head_dim gives latent attention keys of ", plain_dim, " + ", rotary_dim,
                    " and values of ", value_dim,
                    "; the rotary part must be even, and the limit is ", kernels::kMaxHeadDim);
  }
  return rope ? rope->Override(s) : OkStatus();
}

void LatentAttentionSpec::Describe(const ModelSpec& /*model*/, Traits& traits) const {
  traits.Add("model.heads", heads);
  traits.Add("model.head_dim", Cat(plain_dim, "+", rotary_dim, "/", value_dim));
  traits.Add("model.q_latent", q_latent);
  traits.Add("model.kv_latent", kv_latent);
  traits.Add("attention_bias", bias);
  traits.Add("rope_interleave", interleaved);
  if (rope) rope->Describe(traits);
  traits.Add("attention_dropout", dropout, Traits::kOnTraining);
}

}  // namespace lockstep
