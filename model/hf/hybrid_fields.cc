#include "model/hf/hybrid_fields.h"

#include <algorithm>
#include <ranges>

#include "core/json.h"
#include "kernels/short_conv.h"

namespace lockstep {

void PartListField(ConfigTable& t, const std::string& field, BranchSpec BlockSpec::*branch,
                   const std::map<std::string, std::string>& names, ModelSpec& m) {
  if (!t.reading()) {
    Json words = Json::array();
    for (const BlockSpec& block : m.blocks) {
      const auto named = [&](const auto& entry) { return entry.second == (block.*branch).part; };
      const auto found = std::ranges::find_if(names, named);
      words.push_back(found == names.end() ? (block.*branch).part : found->first);
    }
    return t.Set(field, words);
  }
  if (!t.Has(field)) return;
  const Json words = t.Get(field);
  const auto is_known = [&](const Json& word) { return word.is_string() && names.contains(word); };
  if (!words.is_array() || words.size() != m.blocks.size() ||
      !std::ranges::all_of(words, is_known)) {
    const auto known = std::views::keys(names);
    return t.Refuse(field, Cat("it must list ", m.blocks.size(), " blocks, each ",
                               Join(std::vector(known.begin(), known.end()), " or ")));
  }
  for (size_t i = 0; i < m.blocks.size(); ++i) (m.blocks[i].*branch).part = names.at(words[i]);
}

void ContextLengthField(ConfigTable& t, ModelSpec& m, int64_t otherwise) {
  if (t.reading() || m.max_positions > 0)
    t.Size("max_position_embeddings", m.max_positions, otherwise, 1e9);
}

void QwenHybridFields(ConfigTable& t, ModelSpec& m, bool fused_projections) {
  t.Defaults(R"({"num_attention_heads": 16, "head_dim": 256, "partial_rotary_factor": 0.25})");
  FrameFields(t, m);
  BlockFields(t, m);
  AttentionSpec& attention = AttentionOf(m);
  RopeFields(t, RopeOf(attention), m, /*partial=*/true);
  AttentionBiasField(t, m);
  t.Fraction("rms_norm_eps", m.norm.eps, 1e-6);
  t.Constant("hidden_act", {"silu", "swish"});
  t.Expect("attn_output_gate", {true});
  m.norm.offset = 1;
  attention.qk_norm = AttentionSpec::kEachHead;
  attention.gated = true;

  auto& delta = m.parts.Edit<GatedDeltaNetSpec>(kGatedDeltaNet);
  delta.fused = fused_projections;
  t.Size("linear_num_value_heads", delta.heads, 32);
  t.Size("linear_value_head_dim", delta.head_dim, 128);
  t.Size("linear_num_key_heads", delta.key_heads, 16);
  t.Size("linear_key_head_dim", delta.key_dim, 128);
  t.Size("linear_conv_kernel_dim", delta.conv_taps, 4, kernels::kMaxConvTaps);
  if (t.reading()) {
    int64_t period = 0;
    t.Size("full_attention_interval", period, 4);
    for (BlockSpec& block : m.blocks) {
      if ((block.index + 1) % period != 0) block.mixer.part = kGatedDeltaNet;
    }
  }
  PartListField(t, "layer_types", &BlockSpec::mixer,
                {{"linear_attention", kGatedDeltaNet}, {kFullAttention, kFullAttention}}, m);
}

}  // namespace lockstep
