#include "api/scope.h"

#include <algorithm>

#include "core/json.h"
#include "graph/ops/attention.h"
#include "graph/ops/linear.h"
#include "graph/ops/norm.h"
#include "graph/ops/pointwise.h"
#include "graph/ops/rope.h"
#include "graph/ops/table.h"
#include "model/feed_forward/moe.h"
#include "model/mixers/attention.h"

// Which widths a call takes is its op's shape rule. This file checks only what no op can see.
namespace lockstep::api {
namespace {

using State = Scope::State;

void Require(const State& s, bool holds, const std::string& rule) {
  if (!holds) s.builder.Refuse(rule);
}

Axis AxisOf(const Shape& shape, Width width) {
  if (width == Width::kHeads) return Axis::Heads(shape.heads, shape.head_dim);
  if (width == Width::kKvHeads) return Axis::KvHeads(shape.kv_heads, shape.head_dim);
  return width == Width::kFfn ? Axis::Ffn(shape.ffn) : Axis::Plain(shape.hidden);
}

lockstep::Value Inner(const State& s, Value value) {
  Graph& graph = s.builder.graph();
  Require(
      s,
      value.id >= 0 && value.id < std::ssize(graph.values) && graph.values[value.id].needs_gradient,
      "a value is not of this model");
  return {&graph, value.id};
}

lockstep::Value Hidden(const State& s, Value value) {
  Require(s, Inner(s, value).axis() == Axis::Plain(s.shape.hidden),
          "a value has a width that this call does not take");
  return Inner(s, value);
}

lockstep::Value Heads(const State& s, Value value) {
  Require(s, Inner(s, value).axis().has_heads(),
          "a value has a width that this call does not take");
  return Inner(s, value);
}

lockstep::Table Inner(const State& s, Table table) {
  const std::vector<Parameter>& all = s.builder.graph().parameters;
  Require(s,
          table.id >= 0 && table.id < std::ssize(all) &&
              all[table.id].row_axis().kind == Axis::kVocab && s.block < 0,
          "a table is not of this model, or is used in a block");
  return {table.id};
}

const AttentionSpec& ConfiguredAttention(const State& s) {
  return s.pass->model.parts.Get<AttentionSpec>(kFullAttention);
}

// A field of config.json, which must pass `is_right`.
const Json& FieldOf(const State& s, const std::string& name,
                    bool (Json::*is_right)() const noexcept, const char* type) {
  const Json& config = s.pass->config;
  Require(s, config.contains(name) && (config[name].*is_right)(),
          Cat("the field ", name, " of config.json must be ", type));
  return config[name];
}

template <class Change>
Scope Changed(State s, const Change& change) {
  change(s);
  return Scope(std::make_shared<State>(s));
}

}  // namespace

Scope::Scope(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Scope Scope::operator[](const std::string& name) const {
  Require(*state_, name.find('/') == std::string::npos, "a name has a slash");
  return Changed(*state_, [&](State& s) { s.builder = s.builder.Scope(name); });
}

Scope Scope::ScaleInit(float factor) const {
  return Changed(*state_, [&](State& s) { s.builder = s.builder.ScaleInit(factor); });
}

Scope Scope::ToResidual() const {
  return Changed(*state_, [](State& s) { s.builder = s.pass->model.ToResidual(s.builder); });
}

Scope Scope::Transposed() const {
  return Changed(*state_, [](State& s) { s.transposed = true; });
}

Scope Scope::WithShape(const Shape& shape) const {
  const Shape& own = state_->shape;
  Require(*state_,
          shape.layers == own.layers && shape.hidden == own.hidden && shape.vocab == own.vocab,
          "a scope cannot have layers, hidden or vocab of its own");
  Require(*state_, std::min({shape.heads, shape.kv_heads, shape.head_dim, shape.ffn}) >= 1,
          "a scope's heads, kv_heads, head_dim and ffn must be 1 or more");
  return Changed(*state_, [&](State& s) { s.shape = shape; });
}

Shape Scope::shape() const { return state_->shape; }

int64_t Scope::block() const {
  return state_->block < 0 ? -1 : state_->pass->model.blocks[state_->block].index;
}

double Scope::Number(const std::string& field) const {
  return FieldOf(*state_, field, &Json::is_number, "a number");
}

bool Scope::Flag(const std::string& field) const {
  return FieldOf(*state_, field, &Json::is_boolean, "true or false");
}

std::string Scope::Text(const std::string& field) const {
  return FieldOf(*state_, field, &Json::is_string, "text");
}

Table Scope::NewTable() const {
  const State& s = *state_;
  return {lockstep::NewTable(s.builder, Axis::Vocab(s.shape.vocab), s.shape.hidden).parameter};
}

Value Scope::Embed(Table table) const {
  const Builder& b = state_->builder;
  Require(*state_, b.graph().layers == 1, "Embed must come before the blocks");
  return {lockstep::Embed(b, Inner(*state_, table), b.Input(tokens::kId)).id};
}

Value Scope::EmbedPositions(int64_t positions) const {
  Require(*state_, positions >= 1, "there must be 1 position or more");
  return {lockstep::EmbedPositions(state_->builder, positions, state_->shape.hidden).id};
}

Value Scope::Blocks(Value x, const std::function<Value(const Scope&, Value)>& block) const {
  const State& s = *state_;
  Require(s, s.builder.graph().layers == 1, "Blocks is called twice");
  const auto each = [&](const Builder& b, int64_t index, lockstep::Value in) {
    const Scope inner = Changed(s, [&](State& own) {
      own.builder = b;
      own.block = index;
    });
    return Hidden(s, block(inner, {in.id}));
  };
  return {s.builder.Blocks(s.shape.layers, Hidden(s, x), each).id};
}

void Scope::NextTokenLoss(Table table, Value x) const {
  const State& s = *state_;
  Require(s, s.builder.graph().layers > 1, "the loss must come after the blocks");
  lockstep::NextTokenLoss(s.builder, Inner(s, table), Inner(s, x), {s.pass->model.z_loss_weight});
}

Value Scope::Linear(Value x, Width to, bool bias) const {
  return Linear(x, {Projection{"", to}}, bias)[0];
}

std::vector<Value> Scope::Linear(Value x, const std::vector<Projection>& to, bool bias) const {
  const State& s = *state_;
  std::vector<lockstep::Projection> projections(to.size());
  std::ranges::transform(to, projections.begin(), [&](const Projection& p) {
    return lockstep::Projection{p.name, AxisOf(s.shape, p.width)};
  });
  std::vector<Value> values;
  values.reserve(to.size());
  for (const auto& y : lockstep::Linear(s.builder, Inner(s, x), projections, {bias, s.transposed}))
    values.push_back({y.id});
  return values;
}

Value Scope::RmsNorm(Value x, float eps) const {
  return {lockstep::RmsNorm(state_->builder, Inner(*state_, x), eps).id};
}

Value Scope::LayerNorm(Value x, float eps) const {
  return {lockstep::LayerNorm(state_->builder, Inner(*state_, x), eps).id};
}

Value Scope::Dropout(Value x) const { return Dropout(x, 0); }

Value Scope::Dropout(Value x, float rate) const {
  const State& s = *state_;
  return {lockstep::Dropout(s.builder, Hidden(s, x), s.pass->model.set_dropout.value_or(rate)).id};
}

Value Scope::Rope(Value x, double theta) const {
  const lockstep::Value in = Heads(*state_, x);
  return {lockstep::Rope(state_->builder, in, RopeSpec{theta}.OptionsFor(in.axis().width)).id};
}

Value Scope::ConfiguredRope(Value x) const {
  const State& s = *state_;
  const lockstep::Value in = Heads(s, x);
  s.pass->uses_configured_rope = true;
  return {
      lockstep::Rope(s.builder, in, ConfiguredAttention(s).rope->OptionsFor(in.axis().width)).id};
}

Value Scope::Attention(Value q, Value k, Value v) const { return Attention(q, k, v, /*window=*/0); }

Value Scope::Attention(Value q, Value k, Value v, int64_t window) const {
  const State& s = *state_;
  return {lockstep::Attention(s.builder, Inner(s, q), Inner(s, k), Inner(s, v),
                              {.window = static_cast<int>(std::min<int64_t>(window, INT32_MAX)),
                               .dropout = ConfiguredAttention(s).dropout})
              .id};
}

Value Scope::Add(Value a, Value b) const {
  return {lockstep::Add(state_->builder, Inner(*state_, a), Inner(*state_, b)).id};
}

Value Scope::Gelu(Value x) const { return {lockstep::Gelu(state_->builder, Inner(*state_, x)).id}; }

Value Scope::SwiGlu(Value gate, Value up) const {
  return {lockstep::SwiGlu(state_->builder, Inner(*state_, gate), Inner(*state_, up)).id};
}

bool Scope::has_experts() const {
  return state_->block >= 0 && state_->pass->model.blocks[state_->block].feed_forward.part == kMoe;
}

Value Scope::Experts(Value x) const {
  Require(*state_, has_experts(), "Experts is called where has_experts() is false");
  const auto& moe = state_->pass->model.parts.Get<MoeSpec>(kMoe);
  return (*this)[moe.scope].Experts(
      x, {moe.experts.names.gate, moe.experts.names.up, moe.experts.names.down});
}

Value Scope::Experts(Value x, const ExpertNames& names) const {
  const State& s = *state_;
  Require(s, has_experts(), "Experts is called where has_experts() is false");
  MoeSpec moe = s.pass->model.parts.Get<MoeSpec>(kMoe);
  moe.experts.names = {names.gate, names.up, names.down};
  return {moe.Build(s.builder, Inner(s, x), s.pass->model).id};
}

}  // namespace lockstep::api
