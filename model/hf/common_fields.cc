#include "model/hf/common_fields.h"

#include <algorithm>

#include "core/json.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxBlocks = 4096;
constexpr double kMaxPositions = 1e9;

// transformers 4 writes rope_theta and rope_scaling; 5 puts all of it in rope_parameters.
RopeSpec ReadRope(ConfigTable& config) {
  const char* name = config.Get("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  ConfigTable t = config.Object(name);
  if (std::ranges::any_of(t.json(), &Json::is_object))
    config.Refuse(name, "rotary positions by layer type are not supported");
  const char* type = t.Has("rope_type") ? "rope_type" : "type";
  t.Expect(type, {"default", "linear", "llama3"});
  t.Expect("partial_rotary_factor", {1});
  config.Expect("partial_rotary_factor", {1});

  RopeSpec rope;
  config.Number("rope_theta", rope.theta, 1e4, 1, 1e15);
  t.Number("rope_theta", rope.theta, rope.theta, 1, 1e15);
  if (t.Get(type) != "linear" && t.Get(type) != "llama3") return rope;
  if (!t.Has("factor")) t.Refuse("factor", "scaled rotary positions need one");
  t.Number("factor", rope.factor, 1, 1e-3, 1e6);
  rope.scaling = t.Get(type) == "linear" ? RopeSpec::kLinear : RopeSpec::kLlama3;
  t.Number("low_freq_factor", rope.low, rope.low, 1e-3, 1e6);
  t.Number("high_freq_factor", rope.high, rope.high, rope.low, 1e6);
  const char* original = "original_max_position_embeddings";
  config.Size("max_position_embeddings", rope.original_positions, 2048, kMaxPositions);
  (config.Has(original) ? config : t)
      .Size(original, rope.original_positions, rope.original_positions, kMaxPositions);
  return rope;
}

// In the form of transformers 4, which 5 reads too.
Json RopeScaling(const RopeSpec& rope) {
  if (rope.scaling == RopeSpec::kNone) return nullptr;
  if (rope.scaling == RopeSpec::kLinear) return {{"rope_type", "linear"}, {"factor", rope.factor}};
  return {{"rope_type", "llama3"},
          {"factor", rope.factor},
          {"low_freq_factor", rope.low},
          {"high_freq_factor", rope.high},
          {"original_max_position_embeddings", rope.original_positions}};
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
  t.Size("num_attention_heads", AttentionOf(m).heads, 32);
  t.Size("vocab_size", m.vocab, 32000);
  t.Flag("tie_word_embeddings", m.tied, false);
  t.Fraction("initializer_range", m.init_stddev, 0.02);
}

void BlockFields(ConfigTable& t, ModelSpec& m) {
  AttentionSpec& attention = AttentionOf(m);
  t.Size("num_key_value_heads", attention.kv_heads, attention.heads);
  t.Size("head_dim", attention.head_dim, m.hidden / attention.heads);
  t.Fraction("attention_dropout", attention.dropout, 0);
  t.Size("intermediate_size", MlpOf(m).width, 11008);
}

void RopeFields(ConfigTable& t, ModelSpec& m) {
  std::optional<RopeSpec>& rope = AttentionOf(m).rope;
  if (!t.reading()) {
    t.Set("rope_theta", rope.value_or(RopeSpec()).theta);
    t.Set("rope_scaling", RopeScaling(rope.value_or(RopeSpec())));
    return t.Set("max_position_embeddings", std::max<int64_t>(m.max_positions, 1));
  }
  rope = ReadRope(t);
  if (const Json reach = t.Get("max_position_embeddings"); reach.is_number_integer()) {
    m.max_positions = reach;
  } else if (rope->scaling == RopeSpec::kLlama3) {
    m.max_positions = rope->original_positions * static_cast<int64_t>(rope->factor);
  }
}

void LlamaFields(ConfigTable& t, ModelSpec& m) {
  FrameFields(t, m);
  BlockFields(t, m);
  RopeFields(t, m);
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
  t.Size("moe_intermediate_size", moe.width, 768);
  t.Flag("norm_topk_prob", moe.routing.normalize, false);
  DenseLayerFields(t, m);
  moe.scope = "mlp";
  moe.names = {};
}

void AllExpertFields(ConfigTable& t, ModelSpec& m) {
  QwenExpertFields(t, m);
  MoeSpec& moe = MoeOf(m);
  t.Count("n_shared_experts", moe.shared_experts, 0, kMaxExperts);
  t.Flag("router_bias", moe.routing.biased, false);
  std::string scores = moe.routing.sigmoid ? "sigmoid" : "softmax";
  t.Expect("scoring_func", {"softmax", "sigmoid"});
  t.Text("scoring_func", scores, "softmax");
  moe.routing.sigmoid = scores == "sigmoid";
}

bool HasWindow(const ModelSpec& m) {
  return std::ranges::any_of(
      m.blocks, [](const BlockSpec& block) { return block.mixer.part == kSlidingAttention; });
}

void WindowFields(ConfigTable& t, ModelSpec& m, const WindowDefaults& defaults) {
  if (!t.reading()) {
    if (!HasWindow(m)) return t.Set("sliding_window", nullptr);
    t.Set("sliding_window", m.parts.Get<AttentionSpec>(kSlidingAttention).window);
    Json types;
    for (const BlockSpec& block : m.blocks) types.push_back(block.mixer.part);
    const bool implied =
        defaults.first_block == 0 && std::ranges::count(types, kFullAttention) == 0;
    if (defaults.by_layer && !implied) t.Set("layer_types", types);
    return;
  }
  int64_t window = 0;
  t.Size("sliding_window", window, t.json().contains("sliding_window") ? 0 : defaults.window,
         kMaxPositions);
  if (window == 0) return;
  (m.parts.Edit<AttentionSpec>(kSlidingAttention) = AttentionOf(m)).window = window;
  const Json types = defaults.by_layer ? t.Get("layer_types") : Json();
  for (BlockSpec& block : m.blocks) {
    const bool listed = types.is_array() && block.index < std::ssize(types);
    if (listed ? types[block.index] != kFullAttention : block.index >= defaults.first_block)
      block.mixer.part = kSlidingAttention;
  }
}

}  // namespace lockstep
