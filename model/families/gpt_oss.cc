#include "model/hf/common_fields.h"

namespace lockstep::families::gpt_oss {
namespace {

// Attention sinks, a window in every other block, and experts with biases and a clamped SwiGLU.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
                 "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
                 "head_dim": 64, "rms_norm_eps": 1e-5, "attention_bias": true, "rope_theta": 150000})");
  if (t.reading() && !t.Has("rope_parameters") && !t.Has("rope_scaling")) {
    t.Defaults(R"({"rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                       "original_max_position_embeddings": 4096}})");
  }
  LlamaFields(t, m);
  AttentionBiasField(t, m);
  AttentionOf(m).sinks = true;

  ExpertFields(t, m, /*experts=*/t.Given("num_experts", 128), /*top_k=*/4);
  ExpertOptions& experts = MoeOf(m).experts;
  t.Size("intermediate_size", experts.width, MlpOf(m).width);
  if (!experts.clamped) experts.clamped.emplace();
  t.Number("swiglu_alpha", experts.clamped->alpha, 1.702, 1e-3, 1e3);
  t.Number("swiglu_limit", experts.clamped->limit, 7, 1e-3, 1e9);
  WindowFields(t, m, {.window = 128, .in_block = [](int64_t i) { return i % 2 == 0; }});
}

}  // namespace

Family Define() {
  return {.name = "gpt-oss",
          .class_name = "GptOssForCausalLM",
          .config = Config,
          .presets = {{"gpt-oss-20b", R"({"num_hidden_layers": 24, "num_local_experts": 32,
                                          "eos_token_id": 199999})"},
                      {"gpt-oss-120b", R"({"eos_token_id": 199999})"}}};
}

}  // namespace lockstep::families::gpt_oss
