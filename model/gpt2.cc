#include "graph/ops/attention.h"
#include "graph/ops/linear.h"
#include "graph/ops/norm.h"
#include "graph/ops/pointwise.h"
#include "graph/ops/table.h"
#include "model/model.h"

namespace lockstep {
namespace {

constexpr LinearOptions kConv1d = {.bias = true, .transposed = true};

Value ProjectBack(const Builder& b, Value x, const ModelConfig& c) {
  x = Linear(ToResidual(b.Scope("c_proj"), c), x, Axis::Plain(c.hidden), kConv1d);
  return Dropout(b.Scope("dropout"), x, c.dropout.residual);
}

Value Gpt2Attention(const Builder& b, Value x, const ModelConfig& c) {
  const Projection third = {"c_attn", Axis::Heads(c.heads, c.head_dim)};
  const auto qkv = Linear(b, x, {third, third, third}, kConv1d);
  return ProjectBack(b, Attention(b, qkv[0], qkv[1], qkv[2], c.dropout.attention), c);
}

Value Mlp(const Builder& b, Value x, const ModelConfig& c) {
  return ProjectBack(b, Gelu(b, Linear(b.Scope("c_fc"), x, Axis::Ffn(c.ffn), kConv1d)), c);
}

Value Block(const Builder& b, Value x, const ModelConfig& c) {
  x = x + Gpt2Attention(b.Scope("attn"), LayerNorm(b.Scope("ln_1"), x, c.norm_eps), c);
  return x + Mlp(b.Scope("mlp"), LayerNorm(b.Scope("ln_2"), x, c.norm_eps), c);
}

}  // namespace

void Gpt2(const Builder& b, const ModelConfig& c) {
  const Builder t = b.Scope("transformer");
  const Table words = NewTable(t.Scope("wte"), Axis::Vocab(c.vocab), c.hidden);
  const Table places = NewTable(t.Scope("wpe"), Axis::Plain(c.positions), c.hidden);
  Value x = Embed(t.Scope("wte"), words, b.Tokens(TokenField::kId));
  x = x + Embed(t.Scope("wpe"), places, b.Tokens(TokenField::kPosition));
  x = Dropout(t.Scope("drop"), x, c.dropout.embedding);
  x = t.Scope("h").Blocks(c.layers, x, [&](auto& block, Value in) { return Block(block, in, c); });
  x = LayerNorm(t.Scope("ln_f"), x, c.norm_eps);
  const Builder head = b.Scope("lm_head");
  NextTokenLoss(head, c.tied ? words : NewTable(head, Axis::Vocab(c.vocab), c.hidden), x);
}

}  // namespace lockstep
