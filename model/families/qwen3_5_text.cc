#include <absl/strings/str_format.h>

#include "model/hf/hybrid_fields.h"

namespace lockstep::families::qwen3_5_text {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 248320, "intermediate_size": 12288, "num_key_value_heads": 4})");
  QwenHybridFields(t, m, /*fused_projections=*/false);
}

// The sizes below 9B tie their embeddings.
std::string Qwen35(int layers, int hidden, int heads, int kv_heads, int linear_heads, int ffn) {
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d,
      "num_key_value_heads": %d, "linear_num_value_heads": %d, "intermediate_size": %d,
      "tie_word_embeddings": %s, "rope_theta": 1e7, "max_position_embeddings": 262144,
      "eos_token_id": 248044})",
                         layers, hidden, heads, kv_heads, linear_heads, ffn,
                         hidden < 4096 ? "true" : "false");
}

}  // namespace

Family Define() {
  return {.name = "Qwen3.5",
          .class_name = "Qwen3_5ForCausalLM",
          .config = Config,
          .presets = {{"qwen3.5-0.8b", Qwen35(24, 1024, 8, 2, 16, 3584)},
                      {"qwen3.5-2b", Qwen35(24, 2048, 8, 2, 16, 6144)},
                      {"qwen3.5-4b", Qwen35(32, 2560, 16, 4, 32, 9216)},
                      {"qwen3.5-9b", Qwen35(32, 4096, 16, 4, 32, 12288)},
                      {"qwen3.5-27b", Qwen35(64, 5120, 24, 4, 48, 17408)}}};
}

}  // namespace lockstep::families::qwen3_5_text
