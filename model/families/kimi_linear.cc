#include <algorithm>

#include "kernels/short_conv.h"
#include "model/hf/hybrid_fields.h"

namespace lockstep::families::kimi_linear {
namespace {

// Published files have KDA's fields in an object, whose lists count blocks from 1.
void KdaFields(ConfigTable& t, ModelSpec& m) {
  auto& kda = m.parts.Edit<KdaSpec>(kKda);
  t.Size("linear_num_heads", kda.heads, 32);
  t.Size("linear_head_dim", kda.head_dim, 128);
  t.Size("linear_conv_kernel_dim", kda.conv_taps, 4, kernels::kMaxConvTaps);
  if (t.reading()) {
    ConfigTable nested = t.Object("linear_attn_config");
    nested.Size("num_heads", kda.heads, kda.heads);
    nested.Size("head_dim", kda.head_dim, kda.head_dim);
    nested.Size("short_conv_kernel_size", kda.conv_taps, kda.conv_taps, kernels::kMaxConvTaps);
    const bool listed = nested.Has("full_attn_layers") && nested.Has("kda_layers");
    std::vector<int64_t> full;
    nested.List("full_attn_layers", full);
    for (BlockSpec& block : m.blocks) {
      const bool attends = listed ? std::ranges::count(full, block.index + 1) > 0
                                  : block.index > 0 && block.index % 4 == 0;
      block.mixer.part = attends ? kLatentAttention : kKda;
    }
  }
  kda.key_heads = kda.heads;
  kda.key_dim = kda.head_dim;
  PartListField(t, "layer_types", &BlockSpec::mixer,
                {{"linear_attention", kKda}, {kFullAttention, kLatentAttention}}, m);
}

// DeepSeek's experts under other names.
void ExpertsFields(ConfigTable& t, ModelSpec& m) {
  t.Rename("num_local_experts", "num_experts");
  t.Rename("num_experts_per_tok", "num_experts_per_token");
  t.Rename("n_shared_experts", "num_shared_experts");
  t.Rename("n_group", "num_expert_group");
  t.Rename("norm_topk_prob", "moe_renormalize");
  t.Expect("moe_router_activation_func", {"sigmoid"});
  GroupedExpertFields(t, m);
  const int64_t dense = t.Given("first_k_dense_replace", 1);
  for (BlockSpec& block : m.blocks) {
    if (t.reading() && block.index < dense) block.feed_forward.part = kMlp;
  }
  PartListField(t, "mlp_layer_types", &BlockSpec::feed_forward, {{"dense", kMlp}, {"sparse", kMoe}},
                m);
  MlpOf(m).scope = MoeOf(m).scope = "block_sparse_moe";
  MoeOf(m).experts.names = {.gate = "w1", .up = "w3", .down = "w2"};
}

// KDA, and MLA without positions.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 163840, "hidden_size": 2304, "num_hidden_layers": 27,
                 "num_attention_heads": 32, "q_lora_rank": null, "moe_intermediate_size": 1024,
                 "routed_scaling_factor": 2.446})");
  FrameFields(t, m);
  LatentFields(t, m).rope.reset();
  t.Expect("mla_use_nope", {true});
  t.Size("intermediate_size", MlpOf(m).width, 9216);
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-5);
  t.Constant("hidden_act", {"silu", "swish"});
  t.Note("pad_token_id", nullptr);  // or else the class would take an ordinary token for padding
  t.Rename("max_position_embeddings", "model_max_length");
  ContextLengthField(t, m, 1 << 20);
  KdaFields(t, m);
  ExpertsFields(t, m);
}

constexpr const char* k48b = R"({
    "linear_attn_config": {"full_attn_layers": [4, 8, 12, 16, 20, 24, 27], "kda_layers": []},
    "bos_token_id": 163584, "eos_token_id": 163586})";

}  // namespace

Family Define() {
  return {.name = "Kimi Linear",
          .class_name = "KimiLinearForCausalLM",
          .config = Config,
          .presets = {{"kimi-linear-48b-a3b", k48b}},
          .loads_in_transformers = HasSharedExperts,
          .published_with_code = true,
          .beyond_peft = R"(.*\.(gate|experts\..*))",
          .names_in_class = {{"f_a_proj", "forget_gate.f_a_proj"},
                             {"f_b_proj", "forget_gate.f_b_proj"}}};
}

}  // namespace lockstep::families::kimi_linear
