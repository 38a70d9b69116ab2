#include "model/mixers/linear_attention.h"

#include "graph/ops/gated_norm.h"
#include "graph/ops/linear.h"
#include "graph/ops/recurrence.h"
#include "graph/ops/short_conv.h"
#include "graph/ops/split_heads.h"

namespace lockstep {
namespace {

// The projections to a gate for each head stay out of FP8 and Muon, as routers do.
constexpr LinearOptions kToGates = {.use = LogicalTensor::kRouter};

LogicalTensor::Initializer Drawn(const InitialLaw& law) { return {.stddev = 1, .law = law}; }

// Gated DeltaNet's queries, keys, values and output gates, and then the projections b and a.
std::vector<Value> ProjectApart(const Builder& b, Value x, const GatedDeltaNetSpec& s) {
  const char* qkv = "in_proj_qkv";
  const Axis each = Axis::Heads(s.heads, 1);
  std::vector<Value> all = Linear(
      b, x, {{qkv, s.Keys()}, {qkv, s.Keys()}, {qkv, s.Values()}, {"in_proj_z", s.Values()}});
  for (const Value& gate : Linear(b, x, {{"in_proj_b", each}, {"in_proj_a", each}}, kToGates))
    all.push_back(gate);
  return all;
}

std::vector<Value> ProjectFused(const Builder& b, Value x, const GatedDeltaNetSpec& s) {
  const int64_t group = s.heads / s.key_heads;
  const HeadPart key = {1, s.key_dim};
  const HeadPart values = {group, s.head_dim};
  const Value wide = Linear(b.Scope("in_proj_qkvz"), x,
                            Axis::Heads(s.key_heads, 2 * (s.key_dim + group * s.head_dim)));
  std::vector<Value> all = SplitHeads(b, wide, {key, key, values, values});
  const Value gates =
      Linear(b.Scope("in_proj_ba"), x, Axis::Heads(s.key_heads, 2 * group), kToGates);
  for (const Value& gate : SplitHeads(b, gates, {{group, 1}, {group, 1}})) all.push_back(gate);
  return all;
}

}  // namespace

const LinearAttentionSpec* LinearAttentionOf(const ModelSpec& m) {
  for (const char* name : {kGatedDeltaNet, kKda, kMamba2}) {
    if (m.parts.Has(name)) return &m.parts.Get<LinearAttentionSpec>(name);
  }
  return nullptr;
}

Status LinearAttentionSpec::Override(const ModelSettings& s, int64_t /*hidden_before*/,
                                     const ModelSpec& /*model*/) {
  const bool ungrouped = heads == key_heads;
  if (s.linear_heads > 0) heads = s.linear_heads;
  key_heads = s.linear_key_heads > 0 ? s.linear_key_heads : ungrouped ? heads : key_heads;
  if (s.linear_head_dim > 0) head_dim = s.linear_head_dim;
  if (s.linear_key_dim > 0) key_dim = s.linear_key_dim;
  if (heads % key_heads == 0) return OkStatus();
  return BadInput("model.linear_heads (", heads, ") must be a multiple of model.linear_key_heads (",
                  key_heads, ")");
}

void LinearAttentionSpec::Describe(const ModelSpec& /*model*/, Traits& traits) const {
  traits.Add("linear attention", kind());
  traits.Add("model.linear_heads", heads);
  traits.Add("model.linear_head_dim", head_dim);
  traits.Add("model.linear_key_heads", key_heads);
  traits.Add("model.linear_key_dim", key_dim);
  traits.Add("convolution taps", conv_taps);
}

Value GatedDeltaNetSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  enum { kQ, kK, kV, kZ, kB, kA };
  const std::vector<Value> in = (fused ? ProjectFused : ProjectApart)(b, x, *this);
  const char* conv = "conv1d";
  const std::vector<Value> qkv =
      ShortConv(b, {{conv, in[kQ], QueryScale()}, {conv, in[kK], 1}, {conv, in[kV]}}, {conv_taps});
  const Value read =
      Recurrence(b, qkv[kQ], qkv[kK], qkv[kV], {in[kA], in[kB]},
                 {.a_log = Drawn({InitialLaw::kLogOfUniform, 0.01, 16}), .dt_bias = {.mean = 1}});
  const Value gated =
      RmsNormThenGate(b.Scope("norm"), read, in[kZ], model.norm.eps, /*sigmoid=*/false);
  return Linear(model.ToResidual(b.Scope("out_proj")), gated, x.axis());
}

Value KdaSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  const Axis wide = Values();
  const std::vector<Value> in =
      Linear(b, x, {{"q_proj", wide}, {"k_proj", wide}, {"v_proj", wide}});
  const std::vector<Value> qkv =
      ShortConv(b, {{"q_conv1d", in[0], QueryScale()}, {"k_conv1d", in[1], 1}, {"v_conv1d", in[2]}},
                {conv_taps});

  // Both gates have the rank of one head, so they are computed again and not saved.
  const Axis narrow = Axis::Plain(head_dim);
  const std::vector<Value> low =
      Linear(b, x, {{"f_a_proj", narrow}, {"g_a_proj", narrow}}, kToGates);
  const auto widened = [&](const char* name, Value gate) {
    return Linear(b.Recomputed().Scope(name), gate, wide, {.use = LogicalTensor::kFilter});
  };
  const RecurrenceGates gates = {widened("f_b_proj", low[0]),
                                 Linear(b.Scope("b_proj"), x, Axis::Heads(heads, 1), kToGates)};
  const Value read = Recurrence(b, qkv[0], qkv[1], qkv[2], gates,
                                {.a_log = Drawn({InitialLaw::kLogOfUniform, 1, 16}),
                                 .dt_bias = Drawn({InitialLaw::kTimeStep, 1e-3, 0.1, 1e-4}),
                                 .a_log_in_4d = true});
  const Value gated = RmsNormThenGate(b.Scope("o_norm"), read, widened("g_b_proj", low[1]),
                                      model.norm.eps, /*sigmoid=*/true);
  return Linear(model.ToResidual(b.Scope("o_proj")), gated, x.axis());
}

Status KdaSpec::Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) {
  if (s.linear_head_dim > 0) key_dim = s.linear_head_dim;
  LS_TRY(LinearAttentionSpec::Override(s, hidden_before, model));
  if (key_heads == heads && key_dim == head_dim) return OkStatus();
  return BadInput(key_heads == heads ? "model.linear_key_dim" : "model.linear_key_heads",
                  " is set, but KDA's keys have the heads and the width of its values");
}

Value Mamba2Spec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  enum { kZ, kX, kB, kC, kDt };
  const char* name = "in_proj";
  const std::vector<Value> in = Linear(b, x,
                                       {{name, Values()},
                                        {name, Values()},
                                        {name, Keys()},
                                        {name, Keys()},
                                        {name, Axis::Heads(heads, 1)}},
                                       {bias});
  const char* conv = "conv1d";
  const std::vector<Value> vkq =
      ShortConv(b, {{conv, in[kX]}, {conv, in[kB]}, {conv, in[kC]}}, {conv_taps, conv_bias});
  const Value read = Recurrence(b, vkq[2], vkq[1], vkq[0], {in[kDt]},
                                {.a_log = Drawn({InitialLaw::kLogOfCount}),
                                 .dt_bias = Drawn(initial_step),
                                 .least_step = static_cast<float>(least_step),
                                 .most_step = static_cast<float>(most_step)});
  const Value gated = GateThenRmsNorm(b.Scope("norm"), read, in[kZ], model.norm.eps, key_heads);

  const size_t weight = b.graph().tensors.size();
  const Value y = Linear(model.ToResidual(b.Scope("out_proj")), gated, x.axis(), {bias});
  if (rescaled_init && !model.scaled_init) {  // PyTorch's own law, over the root of the depth
    const auto terms = static_cast<float>(Values().size() * std::ssize(model.blocks));
    const float bound = 1 / std::sqrt(terms);
    b.graph().tensors[weight].initial = Drawn({InitialLaw::kUniform, -bound, bound});
  }
  return y;
}

void Mamba2Spec::Describe(const ModelSpec& model, Traits& traits) const {
  LinearAttentionSpec::Describe(model, traits);
  traits.Add("use_bias", bias);
  traits.Add("use_conv_bias", conv_bias);
  traits.Add("time_step_limit", Cat(least_step, "/", most_step));
}

}  // namespace lockstep
