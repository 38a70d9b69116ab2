#include "model/hf/common_fields.h"

namespace lockstep::families::mixtral {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"num_key_value_heads": 8, "intermediate_size": 14336, "rms_norm_eps": 1e-5,
                 "rope_theta": 1e6})");
  LlamaFields(t, m);
  ExpertFields(t, m, /*experts=*/t.Given("num_experts", 8), /*top_k=*/2);
  MoeSpec& moe = MoeOf(m);
  t.Size("intermediate_size", moe.experts.width, MlpOf(m).width);
  t.Expect("router_jitter_noise", {0});
  WindowFields(t, m, {.by_layer = false});
  moe.scope = "block_sparse_moe";
  moe.experts.names = {.gate = "w1", .up = "w3", .down = "w2"};
}

}  // namespace

Family Define() {
  return {.name = "Mixtral",
          .class_name = "MixtralForCausalLM",
          .config = Config,
          .presets = {{"mixtral-8x7b",
                       R"({"router_aux_loss_coef": 0.02, "bos_token_id": 1, "eos_token_id": 2})"}}};
}

}  // namespace lockstep::families::mixtral
