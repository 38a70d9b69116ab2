#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::llama {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  LlamaFields(t, m);
  AttentionBiasField(t, m);
  t.Flag("mlp_bias", MlpOf(m).bias, false);
}

constexpr const char* kTiny = R"({
    "num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2,
    "intermediate_size": 384, "vocab_size": 256, "tie_word_embeddings": true, "rms_norm_eps": 1e-5})";

// The small sizes are Llama 3.2's, and the others 3.1's.
std::string Llama3(int layers, int hidden, int heads, int ffn) {
  const bool small = hidden < 4096;
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d, "intermediate_size": %d,
      "num_key_value_heads": 8, "vocab_size": 128256, "tie_word_embeddings": %s,
      "rms_norm_eps": 1e-5, "bos_token_id": 128000, "eos_token_id": 128001, "rope_theta": 500000,
      "rope_scaling": {"rope_type": "llama3", "factor": %d, "original_max_position_embeddings": 8192}})",
                         layers, hidden, heads, ffn, small ? "true" : "false", small ? 32 : 8);
}

}  // namespace

Family Define() {
  return {.name = "Llama",
          .class_name = "LlamaForCausalLM",
          .config = Config,
          .presets = {{"tiny", kTiny},
                      {"llama3-1b", Llama3(16, 2048, 32, 8192)},
                      {"llama3-3b", Llama3(28, 3072, 24, 8192)},
                      {"llama3-8b", Llama3(32, 4096, 32, 14336)},
                      {"llama3-70b", Llama3(80, 8192, 64, 28672)},
                      {"llama3-405b", Llama3(126, 16384, 128, 53248)}},
          .loads_in_transformers = HeadsDivideWidth};
}

}  // namespace lockstep::families::llama
