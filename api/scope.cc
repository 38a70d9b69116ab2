#include "api/scope.h"

#include <algorithm>
#include <stdexcept>

#include "graph/ops/attention.h"
#include "graph/ops/linear.h"
#include "graph/ops/norm.h"
#include "graph/ops/pointwise.h"
#include "graph/ops/rope.h"
#include "graph/ops/table.h"
#include "model/model.h"
#include "model/rope.h"

namespace lockstep::api {
namespace {

using enum Width;
using State = Scope::State;

void Require(const State& s, bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(Cat("in `", s.builder.path(), "`, ", rule));
}

Axis AxisOf(const ModelConfig& c, Width width) {
  if (width == kHeads) return Axis::Heads(c.heads, c.head_dim);
  if (width == kKvHeads) return Axis::KvHeads(c.kv_heads, c.head_dim);
  return width == kFfn ? Axis::Ffn(c.ffn) : Axis::Plain(c.hidden);
}

// The graph's own value, which must have one of the widths.
lockstep::Value Inner(const State& s, Value value,
                      std::initializer_list<Width> widths = {kHidden, kHeads, kKvHeads, kFfn}) {
  Graph& graph = s.builder.graph();
  Require(s, value.id >= 0 && value.id < std::ssize(graph.values), "a value is not of this model");
  const lockstep::Value inner = {&graph, value.id};
  const auto fits = [&](Width width) { return AxisOf(*s.config, width).kind == inner.axis().kind; };
  Require(s, std::ranges::any_of(widths, fits), "a value has a width that this call does not take");
  return inner;
}

std::pair<lockstep::Value, lockstep::Value> Alike(const State& s, Value a, Value b) {
  Require(s, Inner(s, a).axis().kind == Inner(s, b).axis().kind, "two values differ in width");
  return {Inner(s, a), Inner(s, b)};
}

lockstep::Table Inner(const State& s, Table table) {
  Require(s, table.id >= 0 && table.id < std::ssize(s.builder.graph().parameters) && s.block < 0,
          "a table is not of this model, or is used in a block");
  return {table.id};
}

Scope With(const State& s, const Builder& builder, int64_t block) {
  return Scope(std::make_shared<State>(State{builder, s.config, block}));
}

}  // namespace

Scope::Scope(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Scope Scope::operator[](const std::string& name) const {
  Require(*state_, name.find('/') == std::string::npos, "a name has a slash");
  return With(*state_, state_->builder.Scope(name), state_->block);
}

Scope Scope::ScaleInit(float factor) const {
  return With(*state_, state_->builder.ScaleInit(factor), state_->block);
}

Shape Scope::shape() const {
  const ModelConfig& c = *state_->config;
  return {c.layers, c.hidden, c.heads, c.kv_heads, c.head_dim, c.ffn, c.vocab};
}

Table Scope::NewTable() const {
  const auto& [b, c, block] = *state_;
  return {lockstep::NewTable(b, Axis::Vocab(c->vocab), c->hidden).parameter};
}

Value Scope::Embed(Table table) const {
  const Builder& b = state_->builder;
  Require(*state_, b.graph().layers == 1, "Embed must come before the blocks");
  return {lockstep::Embed(b, Inner(*state_, table), b.Tokens(TokenField::kId)).id};
}

Value Scope::Blocks(Value x, const std::function<Value(const Scope&, Value)>& block) const {
  const State& s = *state_;
  Require(s, s.builder.graph().layers == 1, "Blocks is called twice");
  int64_t index = 0;
  const auto each = [&](const Builder& b, lockstep::Value in) {
    return Inner(s, block(With(s, b, index++), {in.id}), {kHidden});
  };
  return {s.builder.Blocks(s.config->layers, Inner(s, x, {kHidden}), each).id};
}

void Scope::NextTokenLoss(Table table, Value x) const {
  Require(*state_, state_->builder.graph().layers > 1, "the loss must come after the blocks");
  lockstep::NextTokenLoss(state_->builder, Inner(*state_, table), Inner(*state_, x, {kHidden}));
}

Value Scope::Linear(Value x, Width to, bool bias) const {
  const State& s = *state_;
  const auto in = to == kHidden ? Inner(s, x, {kHidden, kHeads, kFfn}) : Inner(s, x, {kHidden});
  return {lockstep::Linear(s.builder, in, AxisOf(*s.config, to), {.bias = bias}).id};
}

std::vector<Value> Scope::Linear(Value x, const std::vector<Projection>& to, bool bias) const {
  const State& s = *state_;
  Require(s, !to.empty() && std::ranges::count(to, kHidden, &Projection::width) == 0,
          "a list of projections is empty, or leads to kHidden");
  std::vector<lockstep::Projection> projections(to.size());
  std::ranges::transform(to, projections.begin(), [&](const Projection& p) {
    return lockstep::Projection{p.name, AxisOf(*s.config, p.width)};
  });
  std::vector<Value> values;
  values.reserve(to.size());
  for (const auto& y :
       lockstep::Linear(s.builder, Inner(s, x, {kHidden}), projections, {.bias = bias}))
    values.push_back({y.id});
  return values;
}

Value Scope::RmsNorm(Value x, float eps) const {
  return {
      lockstep::RmsNorm(state_->builder, Inner(*state_, x, {kHidden, kHeads, kKvHeads}), eps).id};
}

Value Scope::LayerNorm(Value x, float eps) const {
  return {lockstep::LayerNorm(state_->builder, Inner(*state_, x, {kHidden}), eps).id};
}

Value Scope::Dropout(Value x) const {
  const auto& [b, c, block] = *state_;
  return {lockstep::Dropout(b, Inner(*state_, x, {kHidden}), c->dropout.residual).id};
}

Value Scope::Rope(Value x, double theta) const {
  const auto frequencies = RopeFrequencies({.theta = theta}, state_->config->head_dim);
  return {lockstep::Rope(state_->builder, Inner(*state_, x, {kHeads, kKvHeads}), frequencies).id};
}

Value Scope::Attention(Value q, Value k, Value v) const {
  const State& s = *state_;
  return {lockstep::Attention(s.builder, Inner(s, q, {kHeads}), Inner(s, k, {kKvHeads}),
                              Inner(s, v, {kKvHeads}), s.config->dropout.attention)
              .id};
}

Value Scope::Add(Value a, Value b) const {
  const auto [first, second] = Alike(*state_, a, b);
  return {(first + second).id};
}

Value Scope::Gelu(Value x) const { return {lockstep::Gelu(state_->builder, Inner(*state_, x)).id}; }

Value Scope::SwiGlu(Value gate, Value up) const {
  const auto [first, second] = Alike(*state_, gate, up);
  return {lockstep::SwiGlu(state_->builder, first, second).id};
}

bool Scope::has_experts() const {
  return state_->block >= 0 && state_->config->IsSparse(state_->block);
}

Value Scope::Experts(Value x) const {
  Require(*state_, has_experts(), "Experts is called where has_experts() is false");
  return {lockstep::Experts(state_->builder, Inner(*state_, x, {kHidden}), *state_->config).id};
}

}  // namespace lockstep::api
