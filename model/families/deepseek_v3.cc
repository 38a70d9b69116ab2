#include "model/hf/common_fields.h"

namespace lockstep::families::deepseek_v3 {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 129280, "hidden_size": 7168, "num_hidden_layers": 61,
                 "n_routed_experts": 256, "moe_intermediate_size": 2048, "n_group": 8,
                 "topk_group": 4, "routed_scaling_factor": 2.5, "first_k_dense_replace": 3})");
  FrameFields(t, m);
  LatentAttentionSpec& mla = LatentFields(t, m);
  t.Flag("rope_interleave", mla.interleaved, true);
  RopeFields(t, mla.rope ? *mla.rope : mla.rope.emplace(), m);
  for (BlockSpec& block : m.blocks) block.mixer.part = kLatentAttention;
  t.Size("intermediate_size", MlpOf(m).width, 18432);
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-6);
  t.Constant("hidden_act", {"silu", "swish"});
  DeepSeekExpertFields(t, m);
}

constexpr const char* kV3 = R"({
    "max_position_embeddings": 163840, "bos_token_id": 0, "eos_token_id": 1,
    "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
                     "mscale": 1, "mscale_all_dim": 1}})";

constexpr const char* kKimiK2 = R"({
    "vocab_size": 163840, "num_attention_heads": 64, "n_routed_experts": 384, "n_group": 1,
    "topk_group": 1, "routed_scaling_factor": 2.827, "first_k_dense_replace": 1,
    "max_position_embeddings": 131072, "bos_token_id": 163584, "eos_token_id": 163585,
    "rope_theta": 50000,
    "rope_scaling": {"type": "yarn", "factor": 32, "original_max_position_embeddings": 4096,
                     "beta_fast": 1, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 1}})";

}  // namespace

Family Define() {
  return {.name = "DeepSeek-V3",
          .class_name = "DeepseekV3ForCausalLM",
          .config = Config,
          .presets = {{"deepseek-v3", kV3}, {"kimi-k2", kKimiK2}},
          .loads_in_transformers = HasSharedExperts,
          .published_with_code = true};
}

}  // namespace lockstep::families::deepseek_v3
