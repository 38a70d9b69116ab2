#include <absl/strings/str_format.h>

#include "model/hf/hybrid_fields.h"

namespace lockstep::families::qwen3_5_moe_text {
namespace {

// Every block has experts, whose weights always add up to 1.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40,
                 "num_key_value_heads": 2})");
  QwenHybridFields(t, m, /*fused_projections=*/false);
  t.Rename("num_local_experts", "num_experts");
  ExpertFields(t, m, /*experts=*/256, /*top_k=*/8);
  t.Size("moe_intermediate_size", MoeOf(m).experts.width, 512);
  GatedSharedExpertField(t, m, 512);
}

std::string Qwen35Moe(int layers, int hidden, int heads, int experts, int top_k, int ffn) {
  return absl::StrFormat(R"({
      "num_hidden_layers": %d, "hidden_size": %d, "num_attention_heads": %d,
      "linear_num_value_heads": %d, "num_experts": %d, "num_experts_per_tok": %d,
      "moe_intermediate_size": %d, "shared_expert_intermediate_size": %d, "rope_theta": 1e7,
      "max_position_embeddings": 262144, "eos_token_id": 248044})",
                         layers, hidden, heads, 2 * heads, experts, top_k, ffn, ffn);
}

}  // namespace

Family Define() {
  return {.name = "Qwen3.5-MoE",
          .class_name = "Qwen3_5MoeForCausalLM",
          .config = Config,
          .presets = {{"qwen3.5-35b-a3b", Qwen35Moe(40, 2048, 16, 256, 8, 512)},
                      {"qwen3.5-122b-a10b", Qwen35Moe(48, 3072, 32, 256, 8, 1024)},
                      {"qwen3.5-397b-a17b", Qwen35Moe(60, 4096, 32, 512, 10, 1024)}},
          .beyond_peft = R"(.*\.(gate|experts\..*))"};
}

}  // namespace lockstep::families::qwen3_5_moe_text
