#include "graph/builder.h"

#include "graph/emitter.h"
#include "graph/op.h"

namespace lockstep {
namespace {

class TokensOp : public Op {
 public:
  explicit TokensOp(TokenField field) : field_(field) {}
  void Forward(Emitter& e) const override { e.SetOutput(e.io().field(field_)); }

 private:
  TokenField field_;
};

template <class T>
int Append(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

}  // namespace

Builder Builder::Scope(const std::string& name) const {
  Builder inner = *this;
  inner.path_ += path_.empty() || name.empty() ? name : "." + name;
  return inner;
}

Builder Builder::ScaleInit(float factor) const {
  Builder scaled = *this;
  scaled.stddev_ *= factor;
  return scaled;
}

Value Builder::Blocks(int64_t count, Value x,
                      const std::function<Value(const Builder&, Value)>& block) const {
  for (int i = 0; i < count; ++i) {
    ++graph_->layers;
    x = block(Scope(std::to_string(i)), x);
  }
  ++graph_->layers;
  return x;
}

int Builder::Matrix(const std::string& name, int64_t rows, int64_t cols,
                    LogicalTensor::Form form) const {
  return Append(graph_->tensors,
                {Scope(name).path_, form, rows, cols, 0, stddev_, graph_->layers - 1});
}

int Builder::Vector(const std::string& name, int64_t rows, float initial) const {
  return Append(graph_->tensors, {Scope(name).path_, LogicalTensor::kVector, rows, 1, initial, 0,
                                  graph_->layers - 1});
}

int Builder::AddParameter(const Parameter& parameter) const {
  return Append(graph_->parameters, parameter);
}

std::vector<Value> Builder::Apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                                  const std::vector<int>& parameters,
                                  const std::vector<Axis>& outputs) const {
  Node node{.op = std::move(op), .name = path_, .layer = graph_->layers - 1};
  node.parameters = parameters;
  for (const Value& input : inputs) node.inputs.push_back(input.id);
  std::vector<Value> values;
  for (const Axis& axis : outputs) {
    const ValueType type = {graph_->dtype, graph_->sequences * graph_->seq_len, axis};
    values.push_back({graph_, node.outputs.emplace_back(Append(graph_->values, type))});
  }
  graph_->nodes.push_back(std::move(node));
  return values;
}

Value Builder::Tokens(TokenField field) const {
  const Value value = Apply(std::make_shared<TokensOp>(field), {}, {}, {Axis::Plain(1)})[0];
  graph_->values[value.id].dtype = DType::kI32;
  return value;
}

}  // namespace lockstep
