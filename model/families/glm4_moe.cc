#include "model/hf/common_fields.h"

namespace lockstep::families::glm4_moe {
namespace {

// GQA with rotary positions on a part of each head, and DeepSeek's experts.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 151552, "intermediate_size": 10944, "num_hidden_layers": 46,
                 "num_attention_heads": 96, "num_key_value_heads": 8, "partial_rotary_factor": 0.5,
                 "n_routed_experts": 128, "moe_intermediate_size": 1408})");
  FrameFields(t, m);
  BlockFields(t, m);
  AttentionSpec& attention = AttentionOf(m);
  RopeFields(t, RopeOf(attention), m, /*partial=*/true);
  t.Flag("attention_bias", attention.qkv_bias, false);
  QkNormField(t, "use_qk_norm", m, false);
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-5);
  t.Constant("hidden_act", {"silu", "swish"});
  DeepSeekExpertFields(t, m);
}

constexpr const char* kAir = R"({
    "head_dim": 128, "attention_bias": true, "rope_theta": 1e6, "max_position_embeddings": 131072,
    "eos_token_id": 151329})";

constexpr const char* kFull = R"({
    "num_hidden_layers": 92, "hidden_size": 5120, "intermediate_size": 12288, "head_dim": 128,
    "attention_bias": true, "use_qk_norm": true, "n_routed_experts": 160, "first_k_dense_replace": 3,
    "moe_intermediate_size": 1536, "routed_scaling_factor": 2.5, "rope_theta": 1e6,
    "max_position_embeddings": 131072, "eos_token_id": 151329})";

}  // namespace

Family Define() {
  return {.name = "GLM-4.5",
          .class_name = "Glm4MoeForCausalLM",
          .config = Config,
          .presets = {{"glm4.5-air", kAir}, {"glm4.5", kFull}},
          .loads_in_transformers = HasSharedExperts};
}

}  // namespace lockstep::families::glm4_moe
