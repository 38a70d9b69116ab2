#include "model/hf/hybrid_fields.h"

namespace lockstep::families::qwen3_next {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
                 "num_hidden_layers": 48, "num_key_value_heads": 2, "num_experts": 512,
                 "num_experts_per_tok": 10, "moe_intermediate_size": 512, "norm_topk_prob": true})");
  QwenHybridFields(t, m, /*fused_projections=*/true);
  QwenExpertFields(t, m);
  GatedSharedExpertField(t, m, 512);
}

constexpr const char* k80b = R"({
    "intermediate_size": 5120, "rope_theta": 1e7, "max_position_embeddings": 262144,
    "bos_token_id": 151643, "eos_token_id": 151643})";

}  // namespace

Family Define() {
  return {.name = "Qwen3-Next",
          .class_name = "Qwen3NextForCausalLM",
          .config = Config,
          .presets = {{"qwen3-next-80b-a3b", k80b}}};
}

}  // namespace lockstep::families::qwen3_next
