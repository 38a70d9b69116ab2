#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::qwen3 {
namespace {

// A Llama with QK norm.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"intermediate_size": 22016, "vocab_size": 151936})");
  LlamaFields(t, m);
  t.Size("head_dim", AttentionOf(m).head_dim, 128);
  AttentionBiasField(t, m);
  AttentionOf(m).qk_norm = AttentionSpec::kEachHead;
  QwenWindowFields(t, m);
}

std::string Qwen3(int layers, int hidden, int heads, int ffn, bool tied) {
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d,
      "num_key_value_heads": 8, "intermediate_size": %d, "tie_word_embeddings": %s,
      "rope_theta": 1e6, "bos_token_id": 151643, "eos_token_id": 151643})",
                         layers, hidden, heads, ffn, tied ? "true" : "false");
}

}  // namespace

Family Define() {
  return {.name = "Qwen3",
          .class_name = "Qwen3ForCausalLM",
          .config = Config,
          .presets = {{"qwen3-0.6b", Qwen3(28, 1024, 16, 3072, /*tied=*/true)},
                      {"qwen3-8b", Qwen3(36, 4096, 32, 12288, /*tied=*/false)}}};
}

}  // namespace lockstep::families::qwen3
