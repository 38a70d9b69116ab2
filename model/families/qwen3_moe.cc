#include <absl/strings/str_format.h>

#include "model/hf/common_fields.h"

namespace lockstep::families::qwen3_moe {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"num_hidden_layers": 24, "hidden_size": 2048, "num_key_value_heads": 4,
                 "intermediate_size": 6144, "vocab_size": 151936})");
  LlamaFields(t, m);
  AttentionBiasField(t, m);
  AttentionOf(m).qk_norm = AttentionSpec::kEachHead;
  QwenExpertFields(t, m);
  if (t.Enables("use_sliding_window", HasWindow(m)))
    WindowFields(t, m, {.window = 4096, .by_layer = false});
}

std::string Qwen3Moe(int layers, int hidden, int heads, int ffn, int expert_ffn) {
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d, "head_dim": 128,
      "intermediate_size": %d, "moe_intermediate_size": %d, "norm_topk_prob": true,
      "rope_theta": 1e6, "bos_token_id": 151643, "eos_token_id": 151643})",
                         layers, hidden, heads, ffn, expert_ffn);
}

}  // namespace

Family Define() {
  return {.name = "Qwen3-MoE",
          .class_name = "Qwen3MoeForCausalLM",
          .config = Config,
          .presets = {{"qwen3-30b-a3b", Qwen3Moe(48, 2048, 32, 6144, 768)},
                      {"qwen3-235b-a22b", Qwen3Moe(94, 4096, 64, 12288, 1536)}}};
}

}  // namespace lockstep::families::qwen3_moe
