#include "model/presets.h"

namespace lockstep {
namespace {

struct Shape {
  int64_t layers, hidden, heads, kv_heads, head_dim, ffn;
};

constexpr bool kTied = true;
constexpr bool kUntied = false;

ModelConfig Decoder(Shape s, int64_t vocab, bool tied) {
  return {.layers = s.layers,
          .hidden = s.hidden,
          .heads = s.heads,
          .kv_heads = s.kv_heads,
          .head_dim = s.head_dim,
          .ffn = s.ffn,
          .vocab = vocab,
          .tied = tied};
}

ModelConfig Gpt2(int64_t layers, int64_t heads) {
  ModelConfig c = Decoder({layers, 64 * heads, heads, heads, 64, 256 * heads}, 50257, kTied);
  c.family = ModelConfig::kGpt2;
  c.positions = 1024;
  c.bos = 50256;
  c.eos = {50256};
  return c;
}

ModelConfig Llama3(Shape shape, bool tied, double rope_factor) {
  ModelConfig c = Decoder(shape, 128256, tied);
  c.rope = {.theta = 500000, .scaling = RopeConfig::kLlama3, .factor = rope_factor};
  c.bos = 128000;
  c.eos = {128001};
  return c;
}

ModelConfig Qwen(Shape shape, int64_t vocab, bool tied, bool ModelConfig::*trait) {
  ModelConfig c = Decoder(shape, vocab, tied);
  c.norm_eps = 1e-6;
  c.rope.theta = 1e6;
  c.*trait = true;
  c.bos = 151643;
  c.eos = {151643};
  return c;
}

ModelConfig Sparse(ModelConfig c, int64_t experts, int64_t top_k, int64_t ffn,
                   double balance_weight) {
  c.routing = {.experts = experts, .top_k = top_k, .balance_weight = balance_weight};
  c.expert_ffn = ffn;
  return c;
}

ModelConfig Mixtral(Shape shape, int64_t vocab) {
  ModelConfig c = Decoder(shape, vocab, kUntied);
  c.rope.theta = 1e6;
  c.bos = 1;
  c.eos = {2};
  return Sparse(c, 8, 2, shape.ffn, 0.02);
}

}  // namespace

// The Llama shapes are those of Llama 3.2 (1B, 3B) and 3.1.
std::vector<Preset> Presets() {
  constexpr auto kQwen2 = &ModelConfig::qkv_bias;
  constexpr auto kQwen3 = &ModelConfig::qk_norm;
  return {
      {"tiny", Decoder({4, 128, 4, 2, 32, 384}, 256, kTied)},
      {"gpt2-124m", Gpt2(12, 12)},
      {"gpt2-355m", Gpt2(24, 16)},
      {"gpt2-774m", Gpt2(36, 20)},
      {"gpt2-1.5b", Gpt2(48, 25)},
      {"llama3-1b", Llama3({16, 2048, 32, 8, 64, 8192}, kTied, 32)},
      {"llama3-3b", Llama3({28, 3072, 24, 8, 128, 8192}, kTied, 32)},
      {"llama3-8b", Llama3({32, 4096, 32, 8, 128, 14336}, kUntied, 8)},
      {"llama3-70b", Llama3({80, 8192, 64, 8, 128, 28672}, kUntied, 8)},
      {"llama3-405b", Llama3({126, 16384, 128, 8, 128, 53248}, kUntied, 8)},
      {"qwen2.5-0.5b", Qwen({24, 896, 14, 2, 64, 4864}, 151936, kTied, kQwen2)},
      {"qwen2.5-7b", Qwen({28, 3584, 28, 4, 128, 18944}, 152064, kUntied, kQwen2)},
      {"qwen3-0.6b", Qwen({28, 1024, 16, 8, 128, 3072}, 151936, kTied, kQwen3)},
      {"qwen3-8b", Qwen({36, 4096, 32, 8, 128, 12288}, 151936, kUntied, kQwen3)},
      {"mixtral-8x7b", Mixtral({32, 4096, 32, 8, 128, 14336}, 32000)},
      {"qwen3-30b-a3b",
       Sparse(Qwen({48, 2048, 32, 4, 128, 6144}, 151936, kUntied, kQwen3), 128, 8, 768, 0.001)},
      {"qwen3-235b-a22b",
       Sparse(Qwen({94, 4096, 64, 4, 128, 12288}, 151936, kUntied, kQwen3), 128, 8, 1536, 0.001)},
  };
}

}  // namespace lockstep
