#include "graph/ops/attention.h"
#include "graph/ops/linear.h"
#include "graph/ops/moe.h"
#include "graph/ops/norm.h"
#include "graph/ops/pointwise.h"
#include "graph/ops/rope.h"
#include "graph/ops/table.h"
#include "model/model.h"
#include "model/rope.h"

namespace lockstep {
namespace {

Value SelfAttention(const Builder& b, Value x, const ModelConfig& c) {
  const Axis heads = Axis::Heads(c.heads, c.head_dim);
  const Axis kv_heads = Axis::KvHeads(c.kv_heads, c.head_dim);
  const auto qkv = Linear(b, x, {{"q_proj", heads}, {"k_proj", kv_heads}, {"v_proj", kv_heads}},
                          {.bias = c.qkv_bias});
  const auto position = [&](Value y, const char* norm) {
    if (c.qk_norm) y = RmsNorm(b.Scope(norm), y, c.norm_eps);
    return Rope(b, y, RopeFrequencies(c.rope, c.head_dim));
  };
  const Value q = position(qkv[0], "q_norm");
  const Value k = position(qkv[1], "k_norm");
  const Value attended = Attention(b, q, k, qkv[2], c.dropout.attention);
  return Linear(ToResidual(b.Scope("o_proj"), c), attended, x.axis(), {.bias = c.out_bias});
}

Value GatedMlp(const Builder& b, Value x, int64_t width, const ModelConfig& c) {
  const Axis ffn = Axis::Ffn(width);
  const auto halves = Linear(b, x, {{"gate_proj", ffn}, {"up_proj", ffn}}, {.bias = c.mlp_bias});
  const Value hidden = SwiGlu(b, halves[0], halves[1]);
  return Linear(ToResidual(b.Scope("down_proj"), c), hidden, x.axis(), {.bias = c.mlp_bias});
}

Value Block(const Builder& b, Value x, bool sparse, const ModelConfig& c) {
  const auto norm = [&](const char* name) { return RmsNorm(b.Scope(name), x, c.norm_eps); };
  x = x + SelfAttention(b.Scope("self_attn"), norm("input_layernorm"), c);
  const Value y = norm("post_attention_layernorm");
  return x + (sparse ? Experts(b, y, c) : GatedMlp(b.Scope("mlp"), y, c.ffn, c));
}

}  // namespace

// Qwen3 names its experts as it does its MLP, and Mixtral otherwise.
Value Experts(const Builder& block, Value x, const ModelConfig& c) {
  const Builder b = block.Scope(c.qk_norm ? "mlp" : "block_sparse_moe");
  const ExpertNames names = c.qk_norm ? ExpertNames() : ExpertNames{"w1", "w3", "w2"};
  const Value routed = Moe(b, ToResidual(b, c), x, c.expert_ffn, c.routing, names);
  if (c.shared_experts == 0) return routed;
  return routed + GatedMlp(b.Scope("shared_experts"), x, c.shared_experts * c.expert_ffn, c);
}

void Llama(const Builder& b, const ModelConfig& c) {
  const Builder embed = b.Scope("model.embed_tokens");
  const Table words = NewTable(embed, Axis::Vocab(c.vocab), c.hidden);
  Value x = Embed(embed, words, b.Tokens(TokenField::kId));
  x = b.Scope("model.layers").Blocks(c.layers, x, [&, layer = 0](auto& block, Value in) mutable {
    return Block(block, in, c.IsSparse(layer++), c);
  });
  x = RmsNorm(b.Scope("model.norm"), x, c.norm_eps);
  const Builder head = b.Scope("lm_head");
  NextTokenLoss(head, c.tied ? words : NewTable(head, Axis::Vocab(c.vocab), c.hidden), x);
}

}  // namespace lockstep
