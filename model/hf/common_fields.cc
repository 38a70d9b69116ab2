#include "model/hf/common_fields.h"

#include <algorithm>

#include "core/json.h"

namespace lockstep {
namespace {

constexpr double kMaxPositions = 1e9;

bool IsWindowed(const BlockSpec& block) { return block.mixer.part.starts_with(kSlidingAttention); }

void SharedExpertsField(ConfigTable& t, MoeSpec& moe, int64_t otherwise) {
  t.Count("n_shared_experts", moe.shared_experts, otherwise, kMaxExperts);
  moe.shared_scope = "shared_experts";
}

void DenseLayerFields(ConfigTable& t, ModelSpec& m) {
  const char* name = "mlp_only_layers";
  Json listed = t.Has(name) ? t.Get(name) : Json::array();
  if (!listed.is_array() || !std::ranges::all_of(listed, &Json::is_number_integer))
    return t.Refuse(name, "it must be a list of whole numbers");
  int64_t step = 1;
  if (t.reading()) t.Size("decoder_sparse_step", step, 1);
  for (BlockSpec& block : m.blocks) {
    if (!t.reading() && block.feed_forward.part == kMlp) listed.push_back(block.index);
    if ((block.index + 1) % step != 0 || std::ranges::count(listed, Json(block.index)) > 0)
      block.feed_forward.part = kMlp;
  }
  t.Set(name, listed);
}

}  // namespace

void FrameFields(ConfigTable& t, ModelSpec& m) {
  int64_t blocks = std::ssize(m.blocks);
  t.Size("num_hidden_layers", blocks, 32, kMaxBlocks);
  m.blocks.resize(blocks);
  for (int64_t i = 0; i < blocks; ++i) m.blocks[i].index = i;
  t.Size("hidden_size", m.hidden, 4096);
  t.Size("vocab_size", m.vocab, 32000);
  t.Flag("tie_word_embeddings", m.tied, false);
  t.Fraction("initializer_range", m.init_stddev, 0.02);
  if (m.mtp_layers > 0) m.stored_mtp_layers = m.mtp_layers;
  if (t.reading() || m.stored_mtp_layers > 0)
    t.Count("num_nextn_predict_layers", m.stored_mtp_layers, 0, kMaxBlocks);
}

void BlockFields(ConfigTable& t, ModelSpec& m) {
  AttentionSpec& attention = AttentionOf(m);
  t.Size("num_attention_heads", attention.heads, 32);
  t.Size("num_key_value_heads", attention.kv_heads, attention.heads);
  t.Size("head_dim", attention.head_dim, m.hidden / attention.heads);
  t.Fraction("attention_dropout", attention.dropout, 0);
  t.Size("intermediate_size", MlpOf(m).width, 11008);
}

void LlamaFields(ConfigTable& t, ModelSpec& m) {
  FrameFields(t, m);
  BlockFields(t, m);
  RopeFields(t, RopeOf(AttentionOf(m)), m);
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-6);
  t.Constant("hidden_act", {"silu", "swish"});
  t.Note("attention_bias", false);
  t.Note("mlp_bias", false);
}

void AttentionBiasField(ConfigTable& t, ModelSpec& m) {
  AttentionSpec& attention = AttentionOf(m);
  t.Flag("attention_bias", attention.out_bias, false);
  if (t.reading()) attention.qkv_bias = attention.out_bias;
}

void QkNormField(ConfigTable& t, const char* name, ModelSpec& m, bool otherwise) {
  bool normed = AttentionOf(m).qk_norm == AttentionSpec::kEachHead;
  t.Flag(name, normed, otherwise);
  AttentionOf(m).qk_norm = normed ? AttentionSpec::kEachHead : AttentionSpec::kNoNorm;
}

LatentAttentionSpec& LatentFields(ConfigTable& t, ModelSpec& m) {
  auto& mla = m.parts.Edit<LatentAttentionSpec>(kLatentAttention);
  t.Size("num_attention_heads", mla.heads, 128);
  t.Constant("num_key_value_heads", {static_cast<int>(mla.heads)});
  t.SizeOrNull("q_lora_rank", mla.q_latent, 1536);
  t.Size("kv_lora_rank", mla.kv_latent, 512);
  t.Size("qk_nope_head_dim", mla.plain_dim, 128);
  t.Size("qk_rope_head_dim", mla.rotary_dim, 64);
  t.Size("v_head_dim", mla.value_dim, 128);
  t.Flag("attention_bias", mla.bias, false);
  t.Fraction("attention_dropout", mla.dropout, 0);
  return mla;
}

void ExpertFields(ConfigTable& t, ModelSpec& m, int64_t experts, int64_t top_k) {
  RoutingOptions& routing = MoeOf(m).routing;
  t.Size("num_local_experts", routing.experts, experts, kMaxExperts);
  t.Size("num_experts_per_tok", routing.top_k, top_k);
  t.Number("router_aux_loss_coef", routing.balance_weight, 0.001, 0, 1e6);
  for (BlockSpec& block : m.blocks) {
    if (t.reading()) block.feed_forward.part = kMoe;
  }
}

void QwenExpertFields(ConfigTable& t, ModelSpec& m) {
  t.Rename("num_local_experts", "num_experts");
  ExpertFields(t, m, /*experts=*/128, /*top_k=*/8);
  MoeSpec& moe = MoeOf(m);
  t.Size("moe_intermediate_size", moe.experts.width, 768);
  t.Flag("norm_topk_prob", moe.routing.normalize, false);
  DenseLayerFields(t, m);
  moe.scope = "mlp";
  moe.experts.names = {};
}

void AllExpertFields(ConfigTable& t, ModelSpec& m) {
  QwenExpertFields(t, m);
  MoeSpec& moe = MoeOf(m);
  SharedExpertsField(t, moe, 0);
  t.Flag("router_bias", moe.routing.biased, false);
  std::string scores = moe.routing.sigmoid ? "sigmoid" : "softmax";
  t.Expect("scoring_func", {"softmax", "sigmoid"});
  t.Text("scoring_func", scores, "softmax");
  moe.routing.sigmoid = scores == "sigmoid";
}

void GatedSharedExpertField(ConfigTable& t, ModelSpec& m, int64_t otherwise) {
  MoeSpec& moe = MoeOf(m);
  moe.shared_width = moe.SharedWidth();
  t.Size("shared_expert_intermediate_size", moe.shared_width, otherwise);
  moe.shared_scope = "shared_expert";
  moe.shared_gate = true;
}

void GroupedExpertFields(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"router_aux_loss_coef": 0})");
  ExpertFields(t, m, /*experts=*/256, /*top_k=*/8);
  MoeSpec& moe = MoeOf(m);
  RoutingOptions& routing = moe.routing;
  t.Size("moe_intermediate_size", moe.experts.width, 2048);
  SharedExpertsField(t, moe, 1);
  t.Size("n_group", routing.groups, 1, kernels::kMaxExpertGroups);
  t.Size("topk_group", routing.top_groups, 1, kernels::kMaxExpertGroups);
  t.Number("routed_scaling_factor", routing.scale, 1, 1e-3, 1e3);
  t.Flag("norm_topk_prob", routing.normalize, true);
  t.Expect("scoring_func", {"sigmoid"});
  t.Expect("topk_method", {"noaux_tc"});
  t.Expect("moe_layer_freq", {1});
  routing.sigmoid = routing.biased = true;
}

void DeepSeekExpertFields(ConfigTable& t, ModelSpec& m) {
  t.Rename("num_local_experts", "n_routed_experts");
  GroupedExpertFields(t, m);
  t.Note("num_nextn_predict_layers",
         static_cast<int>(m.stored_mtp_layers));  // or else it would be 1
  MoeOf(m).scope = "mlp";
  MoeOf(m).experts.names = {};

  int64_t dense = std::ranges::find_if(m.blocks, &BlockSpec::has_experts) - m.blocks.begin();
  t.Count("first_k_dense_replace", dense, 1);
  for (BlockSpec& block : m.blocks) {
    if (block.index < dense) block.feed_forward.part = kMlp;
  }
}

bool HasWindow(const ModelSpec& m) { return std::ranges::any_of(m.blocks, IsWindowed); }

void WindowFields(ConfigTable& t, ModelSpec& m, const WindowDefaults& defaults) {
  int64_t window = HasWindow(m) ? m.parts.Get<AttentionSpec>(kSlidingAttention).window : 0;
  t.SizeOrNull("sliding_window", window, defaults.window, kMaxPositions);
  if (!t.reading()) {
    Json types;
    for (const BlockSpec& block : m.blocks)
      types.push_back(IsWindowed(block) ? kSlidingAttention : kFullAttention);
    const bool implied =
        !defaults.in_block && (window == 0 || std::ranges::all_of(m.blocks, IsWindowed));
    if (defaults.by_layer && !implied) t.Set("layer_types", types);
    return;
  }
  if (window == 0) return;
  (m.parts.Edit<AttentionSpec>(kSlidingAttention) = AttentionOf(m)).window = window;
  const Json types = defaults.by_layer ? t.Get("layer_types") : Json();
  for (BlockSpec& block : m.blocks) {
    const bool listed = types.is_array() && block.index < std::ssize(types);
    if (listed ? types[block.index] != kFullAttention
               : !defaults.in_block || defaults.in_block(block.index))
      block.mixer.part = kSlidingAttention;
  }
}

void QwenWindowFields(ConfigTable& t, ModelSpec& m) {
  if (!t.Enables("use_sliding_window", HasWindow(m))) return;
  const int64_t first = t.Given("max_window_layers", 28);
  WindowFields(t, m, {.window = 4096, .in_block = [=](int64_t i) { return i >= first; }});
}

bool HeadsDivideWidth(const ModelSpec& m) {
  return m.parts.Has(kFullAttention) &&
         m.hidden % m.parts.Get<AttentionSpec>(kFullAttention).heads == 0;
}

bool HasSharedExperts(const ModelSpec& m) {
  return m.parts.Has(kMoe) && m.parts.Get<MoeSpec>(kMoe).SharedWidth() > 0;
}

}  // namespace lockstep
