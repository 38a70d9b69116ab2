#include "model/hf/common_fields.h"

// An MoE that transformers has no class for. Under another model_type it would load it wrongly.
namespace lockstep::families::lockstep_moe {
namespace {

// Qwen3-MoE's fields, and more.
void Config(ConfigTable& t, ModelSpec& m) {
  LlamaFields(t, m);
  AttentionSpec& attention = AttentionOf(m);
  t.Flag("attention_bias", attention.out_bias, false);
  t.Flag("qkv_bias", attention.qkv_bias, attention.out_bias);
  QkNormField(t, "qk_norm", m, true);
  t.Flag("mlp_bias", MlpOf(m).bias, false);
  AllExpertFields(t, m);
  if (t.Enables("use_sliding_window", HasWindow(m))) WindowFields(t, m, {.window = 4096});

  // Without QK norm, the experts have Mixtral's names.
  if (attention.qk_norm != AttentionSpec::kNoNorm) return;
  MoeOf(m).scope = "block_sparse_moe";
  MoeOf(m).experts.names = {.gate = "w1", .up = "w3", .down = "w2"};
}

}  // namespace

Family Define() {
  return {.name = "Lockstep's own MoE",
          .class_name = "LockstepMoeForCausalLM",
          .config = Config,
          .loads_in_transformers = [](const ModelSpec&) { return false; }};
}

}  // namespace lockstep::families::lockstep_moe
