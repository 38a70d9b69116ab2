#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::gpt2 {
namespace {

void Layout(ModelSpec& m) {
  m.names = {.embedding = "transformer.wte",
             .positions = "transformer.wpe",
             .dropout = "transformer.drop",
             .blocks = "transformer.h",
             .final_norm = "transformer.ln_f"};
  m.norm.kind = NormSpec::kLayer;
  m.transposed = m.scaled_init = true;
  m.embedding_dropout = m.residual_dropout = 0;
  for (BlockSpec& block : m.blocks) {
    block.mixer.norm_before = "ln_1";
    block.feed_forward.norm_before = "ln_2";
  }
  AttentionSpec& attention = AttentionOf(m);
  attention.scope = "attn";
  attention.names = {.q = "c_attn", .k = "c_attn", .v = "c_attn", .out = "c_proj"};
  attention.kv_heads = attention.heads;
  attention.head_dim = m.hidden / attention.heads;
  attention.qkv_bias = attention.out_bias = true;
  MlpSpec& mlp = MlpOf(m);
  mlp.names = {.up = "c_fc", .down = "c_proj"};
  mlp.activation = MlpSpec::kGelu;
  mlp.bias = true;
}

void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257,
                 "tie_word_embeddings": true})");
  t.Rename("num_hidden_layers", "n_layer");
  t.Rename("hidden_size", "n_embd");
  t.Rename("num_attention_heads", "n_head");
  t.Rename("max_position_embeddings", "n_positions");
  FrameFields(t, m);
  t.Size("num_attention_heads", AttentionOf(m).heads, 12);
  if (t.reading() && m.hidden % AttentionOf(m).heads != 0)
    t.Refuse("hidden_size", "GPT-2 needs a multiple of its heads (model.hidden, model.heads)");
  if (t.reading()) Layout(m);
  t.Size("n_inner", MlpOf(m).width, 4 * m.hidden);
  t.Size("max_position_embeddings", m.learned_positions, 1024);
  t.Note("n_ctx", static_cast<int>(m.learned_positions));  // for llama.cpp
  t.Fraction("layer_norm_epsilon", m.norm.eps, 1e-5);
  t.Fraction("attn_pdrop", AttentionOf(m).dropout, 0.1);
  if (m.embedding_dropout) t.Fraction("embd_pdrop", *m.embedding_dropout, 0.1);
  if (m.residual_dropout) t.Fraction("resid_pdrop", *m.residual_dropout, 0.1);
  t.Constant("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  t.Expect("scale_attn_weights", {true});
  t.Expect("scale_attn_by_inverse_layer_idx", {false});
  t.Expect("add_cross_attention", {false});
}

std::string Gpt2(int layers, int heads) {
  return absl::StrFormat(R"({
      "n_layer": %d, "n_head": %d, "n_embd": %d, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0,
      "bos_token_id": 50256, "eos_token_id": 50256})",
                         layers, heads, 64 * heads);
}

}  // namespace

Family Define() {
  return {.name = "GPT-2",
          .class_name = "GPT2LMHeadModel",
          .config = Config,
          .presets = {{"gpt2-124m", Gpt2(12, 12)},
                      {"gpt2-355m", Gpt2(24, 16)},
                      {"gpt2-774m", Gpt2(36, 20)},
                      {"gpt2-1.5b", Gpt2(48, 25)}}};
}

}  // namespace lockstep::families::gpt2
