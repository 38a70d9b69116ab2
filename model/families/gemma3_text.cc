#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::gemma3_text {
namespace {

// Sandwich norms with gains of 1 + w, GeGLU, and a scaled embedding.
void Layout(ModelSpec& m) {
  m.norm.offset = 1;
  m.scaled_embedding = true;
  AttentionOf(m).qk_norm = AttentionSpec::kEachHead;
  MlpOf(m).activation = MlpSpec::kGeGlu;
  for (BlockSpec& block : m.blocks) {
    block.mixer.norm_after = "post_attention_layernorm";
    block.feed_forward.norm_before = "pre_feedforward_layernorm";
    block.feed_forward.norm_after = "post_feedforward_layernorm";
  }
}

// transformers stores attn_logit_softcapping and never applies it, and nor does this.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                 "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                 "head_dim": 256, "tie_word_embeddings": true, "rope_theta": 1e6})");
  FrameFields(t, m);
  BlockFields(t, m);
  Layout(m);
  AttentionBiasField(t, m);
  t.Note("pad_token_id", nullptr);  // or else the class would take an ordinary token for padding
  AttentionSpec& attention = AttentionOf(m);
  t.Size("query_pre_attn_scalar", attention.score_dim, 256);
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-6);
  if (t.reading() || m.logit_cap > 0)
    t.Number("final_logit_softcapping", m.logit_cap, 0, 1e-3, 1e6);
  t.Constant("hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
  t.Expect("use_bidirectional_attention", {false});
  const int64_t period = std::max<int64_t>(t.Given("sliding_window_pattern", 6), 1);
  WindowFields(t, m,
               {.window = 4096, .in_block = [=](int64_t i) { return (i + 1) % period != 0; }});
  RopeFieldsByLayer(t, m, /*local_theta=*/1e4, "rope_local_base_freq");
}

// The sizes from 4B on stretch the positions of their full blocks, and have a longer window.
std::string Gemma3(int layers, int hidden, int heads, int kv_heads, int head_dim, int ffn) {
  const bool small = hidden < 2560;
  return absl::StrFormat(
      R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d,
      "num_key_value_heads": %d, "head_dim": %d, "query_pre_attn_scalar": %d,
      "intermediate_size": %d, "bos_token_id": 2, "eos_token_id": 1, %s})",
      layers, hidden, heads, kv_heads, head_dim, head_dim == 256 ? 256 : hidden / heads, ffn,
      small ? R"("vocab_size": 262144, "sliding_window": 512)"
            : R"("sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8})");
}

}  // namespace

Family Define() {
  return {.name = "Gemma 3",
          .class_name = "Gemma3ForCausalLM",
          .config = Config,
          .presets = {{"gemma3-270m", Gemma3(18, 640, 4, 1, 256, 2048)},
                      {"gemma3-1b", Gemma3(26, 1152, 4, 1, 256, 6912)},
                      {"gemma3-4b", Gemma3(34, 2560, 8, 4, 256, 10240)},
                      {"gemma3-12b", Gemma3(48, 3840, 16, 8, 256, 15360)},
                      {"gemma3-27b", Gemma3(62, 5376, 32, 16, 128, 21504)}},
          .loads_in_transformers = HeadsDivideWidth};
}

}  // namespace lockstep::families::gemma3_text
