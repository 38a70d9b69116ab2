#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::olmo3 {
namespace {

// The norms follow their branches, and QK norm spans all heads.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 50304, "rope_theta": 5e5})");
  FrameFields(t, m);
  BlockFields(t, m);
  AttentionBiasField(t, m);
  t.Note("pad_token_id", nullptr);  // or else the class would take an ordinary token for padding
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-5);
  t.Constant("hidden_act", {"silu", "swish"});
  AttentionOf(m).qk_norm = AttentionSpec::kAllHeads;
  for (BlockSpec& block : m.blocks) {
    block.mixer.norm_before = block.feed_forward.norm_before = "";
    block.mixer.norm_after = "post_attention_layernorm";
    block.feed_forward.norm_after = "post_feedforward_layernorm";
  }
  WindowFields(t, m, {.window = 4096, .in_block = [](int64_t i) { return (i + 1) % 4 != 0; }});
  RopeFieldsByLayer(t, m, /*local_theta=*/5e5);
}

std::string Olmo3(int layers, int hidden, int kv_heads, int ffn) {
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d,
      "num_key_value_heads": %d, "intermediate_size": %d, "vocab_size": 100278, "rms_norm_eps": 1e-6,
      "eos_token_id": 100257, "max_position_embeddings": 65536,
      "rope_scaling": {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 8192}})",
                         layers, hidden, hidden / 128, kv_heads, ffn);
}

}  // namespace

Family Define() {
  return {.name = "Olmo 3",
          .class_name = "Olmo3ForCausalLM",
          .config = Config,
          .presets = {{"olmo3-7b", Olmo3(32, 4096, 32, 11008)},
                      {"olmo3-32b", Olmo3(64, 5120, 8, 27648)}}};
}

}  // namespace lockstep::families::olmo3
