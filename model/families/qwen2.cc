#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::qwen2 {
namespace {

// A Llama with biases on its queries, keys and values.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"intermediate_size": 22016, "vocab_size": 151936})");
  LlamaFields(t, m);
  AttentionOf(m).qkv_bias = true;
  QwenWindowFields(t, m);
}

std::string Qwen25(int layers, int hidden, int heads, int kv_heads, int ffn, int vocab, bool tied) {
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d,
      "num_key_value_heads": %d, "intermediate_size": %d, "vocab_size": %d,
      "tie_word_embeddings": %s, "rope_theta": 1e6, "bos_token_id": 151643, "eos_token_id": 151643})",
                         layers, hidden, heads, kv_heads, ffn, vocab, tied ? "true" : "false");
}

}  // namespace

Family Define() {
  return {.name = "Qwen2",
          .class_name = "Qwen2ForCausalLM",
          .config = Config,
          .presets = {{"qwen2.5-0.5b", Qwen25(24, 896, 14, 2, 4864, 151936, /*tied=*/true)},
                      {"qwen2.5-7b", Qwen25(28, 3584, 28, 4, 18944, 152064, /*tied=*/false)}}};
}

}  // namespace lockstep::families::qwen2
