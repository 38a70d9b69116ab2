#include "model/hf/rope_fields.h"

#include <algorithm>
#include <array>

#include "core/json.h"

namespace lockstep {
namespace {

constexpr double kLongestContext = 1e9;
constexpr std::array kScalingNames = {"default", "linear", "llama3", "yarn"};

void YarnFields(ConfigTable& t, RopeSpec& rope) {
  t.Number("beta_slow", rope.low, 1, 1e-3, 1e6);
  t.Number("beta_fast", rope.high, 32, rope.low, 1e6);
  t.Flag("truncate", rope.truncate, true);
  if (t.Has("attention_factor")) rope.attention_factor = 1;
  if (rope.attention_factor) t.Number("attention_factor", *rope.attention_factor, 1, 1e-3, 1e3);
  if (t.reading() || rope.mscale != 0) t.Number("mscale", rope.mscale, 0, 0, 1e3);
  if (t.reading() || rope.mscale_all_dim != 0)
    t.Number("mscale_all_dim", rope.mscale_all_dim, 0, 0, 1e3);
}

// All of a scaling's fields but its type. `config` is the file's top level.
void ScalingFields(ConfigTable& t, ConfigTable& config, RopeSpec& rope) {
  if (rope.scaling == RopeSpec::kNone) return;
  if (t.reading() && !t.Has("factor")) t.Refuse("factor", "scaled rotary positions need one");
  t.Number("factor", rope.factor, 1, 1e-3, 1e6);
  if (rope.scaling == RopeSpec::kLinear) return;
  if (rope.scaling == RopeSpec::kYarn) {
    YarnFields(t, rope);
  } else {
    t.Number("low_freq_factor", rope.low, 1, 1e-3, 1e6);
    t.Number("high_freq_factor", rope.high, 4, rope.low, 1e6);
  }
  const char* original = "original_max_position_embeddings";
  if (t.reading())
    config.Size("max_position_embeddings", rope.original_positions, 2048, kLongestContext);
  (config.Has(original) ? config : t)
      .Size(original, rope.original_positions, rope.original_positions, kLongestContext);
}

RopeSpec ReadRope(ConfigTable t, ConfigTable& config, double theta, bool partial) {
  const char* type = t.Has("rope_type") ? "rope_type" : "type";
  t.Expect(type, std::vector<ConfigTable::Literal>(kScalingNames.begin(), kScalingNames.end()));
  RopeSpec rope;
  for (int i = 0; i < std::ssize(kScalingNames); ++i) {
    if (t.Get(type) == kScalingNames[i]) rope.scaling = static_cast<RopeSpec::Scaling>(i);
  }
  t.Number("rope_theta", rope.theta, theta, 1, 1e15);
  if (rope.scaling == RopeSpec::kYarn && rope.theta == 1)
    t.Refuse("rope_theta", "YaRN needs more than 1");
  for (ConfigTable* table : {&config, &t}) {
    if (!partial) table->Expect("partial_rotary_factor", {1});
    table->Number("partial_rotary_factor", rope.share, rope.share, 1e-3, 1);
  }
  ScalingFields(t, config, rope);
  return rope;
}

Json ScalingOf(RopeSpec rope) {
  ConfigTable t = ConfigTable::Writing();
  t.Set("rope_type", kScalingNames[rope.scaling]);
  ScalingFields(t, t, rope);
  return t.json();
}

double ThetaOf(ConfigTable& t, const char* name, double otherwise) {
  t.Number(name, otherwise, otherwise, 1, 1e15);
  return otherwise;
}

void ContextField(ConfigTable& t, const RopeSpec& rope, ModelSpec& m) {
  t.Set("max_position_embeddings", std::max<int64_t>(m.max_positions, 1));
  if (const Json reach = t.Get("max_position_embeddings"); reach.is_number_integer()) {
    m.max_positions = reach;
  } else if (t.reading() && rope.scaling >= RopeSpec::kLlama3) {
    m.max_positions = rope.original_positions * static_cast<int64_t>(rope.factor);
  }
}

}  // namespace

void RopeFields(ConfigTable& t, RopeSpec& rope, ModelSpec& m, bool partial) {
  if (t.reading()) {
    const char* name = t.Get("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
    if (std::ranges::any_of(t.Object(name).json(), &Json::is_object))
      t.Refuse(name, "this family has no rotary positions by layer type");
    rope = ReadRope(t.Object(name), t, ThetaOf(t, "rope_theta", 1e4), partial);
  }
  t.Set("rope_theta", rope.theta);
  t.Set("rope_scaling", rope.scaling == RopeSpec::kNone ? Json() : ScalingOf(rope));
  if (partial) t.Set("partial_rotary_factor", rope.share);
  ContextField(t, rope, m);
}

void RopeFieldsByLayer(ConfigTable& t, ModelSpec& m, double local_theta, const char* local_name) {
  ConfigTable by_type = t.reading() ? t.Object("rope_parameters") : ConfigTable::Writing();
  if (!std::ranges::all_of(by_type.json(), &Json::is_object))
    t.Refuse("rope_parameters", "this family has them by layer type");
  for (const std::string type : {kFullAttention, kSlidingAttention}) {
    std::optional<RopeSpec> unused;
    std::optional<RopeSpec>& rope =
        m.parts.Has(type) ? m.parts.Edit<AttentionSpec>(type).rope : unused;
    if (!t.reading()) {
      Json fields = ScalingOf(rope.value_or(RopeSpec()));
      fields["rope_theta"] = rope.value_or(RopeSpec()).theta;
      by_type.Set(type, fields);
      continue;
    }
    const bool local = type == kSlidingAttention;
    ConfigTable own =
        local || t.Get("rope_scaling").empty() ? by_type.Object(type) : t.Object("rope_scaling");
    own.Defaults(by_type.Object(type).json().dump());
    rope = ReadRope(
        own, t, local ? ThetaOf(t, local_name, local_theta) : ThetaOf(t, "rope_theta", 1e4), false);
    rope->local = local;
    rope->truncate = true;  // as transformers looks for that field above the layer types
  }
  t.Set("rope_parameters", by_type.json());
  ContextField(t, AttentionOf(m).rope.value_or(RopeSpec()), m);
}

}  // namespace lockstep
