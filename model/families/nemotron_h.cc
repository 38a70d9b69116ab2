#include <algorithm>
#include <array>

#include "core/json.h"
#include "kernels/short_conv.h"
#include "model/hf/hybrid_fields.h"

namespace lockstep::families::nemotron_h {
namespace {

// A block has one branch. Files give its kind by a name, by an older one, or by a letter.
struct Kind {
  const char* part;
  const char* name;
  const char* older_name;
  const char* letter;
};
constexpr std::array<Kind, 4> kKinds = {{{kMamba2, "linear_attention", "mamba", "M"},
                                         {kMoe, "moe", "moe", "E"},
                                         {kFullAttention, kFullAttention, "attention", "*"},
                                         {kMlp, "mlp", "mlp", "-"}}};

std::vector<BlockSpec> ReadBlocks(ConfigTable& t) {
  const char* field = t.Has("layer_types")         ? "layer_types"
                      : t.Has("layers_block_type") ? "layers_block_type"
                                                   : "hybrid_override_pattern";
  Json words = t.Has(field) ? t.Get(field) : Json("ME*-");
  if (words.is_string()) {
    for (const char letter : std::exchange(words, Json::array()).get<std::string>())
      words.push_back(std::string(1, letter));
  }
  std::vector<BlockSpec> blocks;
  for (const Json& word : words) {
    const auto* kind = std::ranges::find_if(kKinds, [&](const Kind& k) {
      return word == k.name || word == k.older_name || word == k.letter;
    });
    if (kind == kKinds.end()) break;
    BlockSpec& block = blocks.emplace_back(BlockSpec{{}, {}, std::ssize(blocks)});
    const std::string part = kind->part;
    (part == kMoe || part == kMlp ? block.feed_forward : block.mixer) = {part, "norm"};
  }
  if (!words.is_array() || blocks.empty() || blocks.size() != words.size() ||
      blocks.size() > kMaxBlocks) {
    t.Refuse(field,
             Cat("it must give 1 to ", kMaxBlocks,
                 " blocks, each linear_attention (M), moe (E), full_attention (*) or mlp (-)"));
    blocks.resize(1);
  }
  return blocks;
}

void WriteBlocks(ConfigTable& t, const ModelSpec& m) {
  Json names;
  for (const BlockSpec& block : m.blocks) {
    const std::string part = block.mixer.part + block.feed_forward.part;
    const auto* kind = std::ranges::find(kKinds, part, &Kind::part);
    names.push_back(kind == kKinds.end() ? part : kind->name);
  }
  t.Set("layers_block_type", names);
}

// transformers writes infinity as an object.
void StepLimitField(ConfigTable& t, Mamba2Spec& mamba) {
  const char* field = t.Has("mamba_dt_limit") ? "mamba_dt_limit" : "time_step_limit";
  const Json infinity = {{"__float__", "Infinity"}};
  t.Set(field, {mamba.least_step, std::isinf(mamba.most_step) ? infinity : Json(mamba.most_step)});
  if (!t.Has(field)) return;
  const Json limits = t.Get(field);
  if (!limits.is_array() || limits.size() != 2 || !limits[0].is_number() || limits[0] < 0 ||
      limits[0] > 1e30 ||
      (limits[1] != infinity && !(limits[1].is_number() && limits[1] > limits[0])))
    return t.Refuse(field, "it must be two rising numbers, from 0 on");
  mamba.least_step = limits[0];
  if (limits[1].is_number() && limits[1] < 1e30) mamba.most_step = limits[1];
}

void MambaFields(ConfigTable& t, ModelSpec& m) {
  auto& mamba = m.parts.Edit<Mamba2Spec>(kMamba2);
  for (const auto& [older, name] : {std::pair{"mamba_n_groups", "n_groups"},
                                    {"mamba_d_conv", "conv_kernel"},
                                    {"mamba_conv_bias", "use_conv_bias"},
                                    {"mamba_dt_min", "time_step_min"},
                                    {"mamba_dt_max", "time_step_max"},
                                    {"mamba_dt_init_floor", "time_step_floor"}})
    t.Rename(older, name);
  t.Size("mamba_num_heads", mamba.heads, 128);
  t.Size("mamba_head_dim", mamba.head_dim, 64);
  t.Size("mamba_n_groups", mamba.key_heads, 8);
  t.Size("ssm_state_size", mamba.key_dim, 128);
  t.Size("mamba_d_conv", mamba.conv_taps, 4, kernels::kMaxConvTaps);
  t.Flag("mamba_conv_bias", mamba.conv_bias, true);
  t.Flag("use_bias", mamba.bias, false);
  t.Constant("mamba_hidden_act", {"silu", "swish"});
  t.Number("mamba_dt_min", mamba.initial_step.low, 1e-3, 1e-9, 10);
  t.Number("mamba_dt_max", mamba.initial_step.high, 0.1, mamba.initial_step.low, 10);
  t.Number("mamba_dt_init_floor", mamba.initial_step.least, 1e-4, 0, 10);
  t.Flag("rescale_prenorm_residual", mamba.rescaled_init, true);
  StepLimitField(t, mamba);
}

// DeepSeek's routing, to experts without gates that may work in a narrower, latent width.
void ExpertsFields(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688})");
  t.Rename("num_local_experts", "n_routed_experts");
  GroupedExpertFields(t, m);
  MoeSpec& moe = MoeOf(m);
  moe.shared_width = moe.SharedWidth();
  t.Size("moe_shared_expert_intermediate_size", moe.shared_width, 7688);
  t.SizeOrNull("moe_latent_size", moe.latent, 0);
  moe.scope = "mixer";
  moe.experts.ungated = true;
}

// Mamba-2, GQA without positions, and MLPs with ReLU². Its MTP blocks are not read.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128,
                 "intermediate_size": 21504})");
  FrameFields(t, m);
  BlockFields(t, m);
  MambaFields(t, m);
  const std::vector<BlockSpec> blocks = t.reading() ? ReadBlocks(t) : m.blocks;
  if (std::ranges::any_of(blocks, &BlockSpec::has_experts)) ExpertsFields(t, m);
  m.blocks = blocks;
  if (!t.reading()) WriteBlocks(t, m);
  ContextLengthField(t, m, 4096);
  t.Fraction("layer_norm_epsilon", m.norm.eps, 1e-5);
  t.Flag("mlp_bias", MlpOf(m).bias, false);
  t.Constant("mlp_hidden_act", {"relu2"});
  t.Note("pad_token_id", nullptr);  // or else the class would take an ordinary token for padding
  m.stored_mtp_layers = 0;
  MlpOf(m).activation = MlpSpec::kSquaredRelu;
  MlpOf(m).scope = AttentionOf(m).scope = "mixer";
  m.names = {.embedding = "backbone.embeddings",
             .blocks = "backbone.layers",
             .final_norm = "backbone.norm_f"};
}

constexpr const char* k8b = R"({
    "hybrid_override_pattern": "M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-",
    "max_position_embeddings": 8192, "bos_token_id": 1, "eos_token_id": 2})";

constexpr const char* kNano = R"({
    "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
    "hidden_size": 2688, "num_key_value_heads": 2, "mamba_num_heads": 64, "intermediate_size": 1856,
    "n_routed_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712, "routed_scaling_factor": 2.5,
    "max_position_embeddings": 262144, "bos_token_id": 1, "eos_token_id": 2})";

}  // namespace

Family Define() {
  return {.name = "Nemotron-H",
          .class_name = "NemotronHForCausalLM",
          .config = Config,
          .presets = {{"nemotron-h-8b", k8b}, {"nemotron3-nano-30b-a3b", kNano}},
          .published_with_code = true,
          .beyond_peft = R"(.*\.(out_proj|gate|experts\..*))",
          .names_in_class = {{"backbone.", "model."}}};
}

}  // namespace lockstep::families::nemotron_h
