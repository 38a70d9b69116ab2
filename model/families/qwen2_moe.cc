#include "model/hf/common_fields.h"

namespace lockstep::families::qwen2_moe {
namespace {

// One shared expert of a width of its own, behind a sigmoid gate.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
                 "num_hidden_layers": 24, "num_attention_heads": 16, "num_key_value_heads": 16,
                 "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408})");
  LlamaFields(t, m);
  t.Flag("qkv_bias", AttentionOf(m).qkv_bias, true);
  QwenExpertFields(t, m);
  GatedSharedExpertField(t, m, 5632);
  if (!t.Enables("use_sliding_window", HasWindow(m))) return;
  const int64_t end = t.Given("max_window_layers", 28);
  WindowFields(t, m,
               {.window = 4096, .in_block = [=](int64_t i) { return i % 2 == 0 && i < end; }});
}

constexpr const char* kA27b =
    R"({"rope_theta": 1e6, "bos_token_id": 151643, "eos_token_id": 151643})";

constexpr const char* kA14b = R"({
    "num_hidden_layers": 28, "hidden_size": 3584, "num_attention_heads": 28, "num_key_value_heads": 4,
    "intermediate_size": 18944, "num_experts": 64, "num_experts_per_tok": 8,
    "moe_intermediate_size": 2560, "shared_expert_intermediate_size": 20480, "rope_theta": 1e6,
    "bos_token_id": 151643, "eos_token_id": 151643})";

}  // namespace

Family Define() {
  return {.name = "Qwen2-MoE",
          .class_name = "Qwen2MoeForCausalLM",
          .config = Config,
          .presets = {{"qwen1.5-moe-a2.7b", kA27b}, {"qwen2-57b-a14b", kA14b}}};
}

}  // namespace lockstep::families::qwen2_moe
