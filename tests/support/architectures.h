#pragma once

#include <lockstep/lockstep.h>

#include <functional>

namespace lockstep::test {

using BlockCode = std::function<api::Value(const api::Scope&, api::Value)>;

// Makes model.from=own an embedding, such blocks and a head.
inline void RegisterWith(const BlockCode& block) {
  api::Register("own", {.layers = 1, .hidden = 8, .heads = 4, .kv_heads = 2, .ffn = 8, .vocab = 8},
                [block](const api::Scope& s) {
                  const api::Value x = s["blocks"].Blocks(s.Embed(s["in"].NewTable()), block);
                  s.NextTokenLoss(s["out"].NewTable(), x);
                });
}

inline api::Value AttentionBranch(const api::Scope& s, api::Value x) {
  using enum api::Width;
  const auto qkv = s.Linear(x, {{"q", kHeads}, {"k", kKvHeads}, {"v", kKvHeads}});
  return s["o"].Linear(s.Attention(qkv[0], qkv[1], qkv[2]), kHidden, /*bias=*/true);
}

inline api::Value MlpBranch(const api::Scope& s, api::Value x) {
  using enum api::Width;
  return s["down"].Linear(s.Gelu(s["up"].Linear(x, kFfn)), kHidden, /*bias=*/true);
}

// The first two blocks have an MLP eight times as wide as the others', and twice the heads.
inline api::Value UnequalBlock(const api::Scope& scope, api::Value x) {
  api::Shape shape = scope.shape();
  if (scope.block() < 2) {
    shape.ffn *= 8;
    shape.heads *= 2;
    shape.kv_heads *= 2;
  }
  const api::Scope s = scope.WithShape(shape);
  x = s.Add(x, AttentionBranch(s, s["norm1"].RmsNorm(x)));
  return s.Add(x, MlpBranch(s, s["norm2"].RmsNorm(x)));
}

}  // namespace lockstep::test
