#include "graph/builder.h"

#include <algorithm>
#include <stdexcept>

#include "graph/emitter.h"
#include "graph/op.h"

namespace lockstep {
namespace {

class InputOp : public TokenwiseOp {
 public:
  explicit InputOp(const TokenField& field) : field_(field) {}

  const char* name() const override { return field_.name; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    return ValueTypes{{DType::kI32, s.hidden.rows, Axis::Plain(1)}};
  }
  ShardingRules Rules(const Signature& s) const override {
    return {Uniformly(s, Placement::kReplicated)};
  }
  void Forward(Emitter& e) const override { e.SetOutput(e.io().input(field_)); }

 private:
  const TokenField& field_;
};

template <class T>
int Append(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

void AppendOnce(std::vector<const TokenField*>& fields, const TokenField& field) {
  if (std::ranges::count(fields, &field) == 0) fields.push_back(&field);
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

Builder Builder::Recomputed() const {
  Builder changed = *this;
  changed.recomputed_ = true;
  return changed;
}

Builder Builder::OnlyInTraining() const {
  Builder changed = *this;
  changed.only_in_training_ = true;
  return changed;
}

Value Builder::Blocks(int64_t count, Value x,
                      const std::function<Value(const Builder&, int64_t, Value)>& block) const {
  for (int64_t i = 0; i < count; ++i) {
    ++graph_->layers;
    x = block(Scope(std::to_string(i)), i, x);
  }
  ++graph_->layers;
  return x;
}

int Builder::Matrix(const std::string& name, LogicalTensor::Use use, int64_t rows, int64_t cols,
                    LogicalTensor::Form form) const {
  const int tensor =
      Append(graph_->tensors,
             {Scope(name).path_, use, form, rows, cols, {0, stddev_}, graph_->layers - 1});
  graph_->tensors[tensor].only_in_training = only_in_training_;
  return tensor;
}

std::vector<int> Builder::Stack(const std::string& name, LogicalTensor::Use use, int64_t count,
                                int64_t rows, int64_t cols) const {
  std::vector<int> members;
  for (int64_t i = 0; i < count; ++i) {
    members.push_back(Matrix(Cat(name, "[", i, "]"), use, rows, cols, LogicalTensor::kTransposed));
    graph_->tensors.back().stack_size = count;
    graph_->tensors.back().stack_index = i;
  }
  return members;
}

int Builder::Vector(const std::string& name, LogicalTensor::Use use, int64_t rows,
                    float initial) const {
  const int vector = Matrix(name, use, rows, 1, LogicalTensor::kVector);
  graph_->tensors[vector].initial = {initial, 0};
  return vector;
}

int Builder::AddParameter(const Parameter& parameter) const {
  return Append(graph_->parameters, parameter);
}

int Builder::AddVector(const std::string& name, LogicalTensor::Use use, Axis rows,
                       float initial) const {
  return AddParameter({{{Vector(name, use, rows.size(), initial), 0, rows}}, Axis::Plain(1)});
}

int Builder::AddMetric(const Metric& metric) const {
  if (metric.per != nullptr) AddCount(*metric.per);
  const auto known = std::ranges::find(graph_->metrics, metric.name, &Metric::name);
  if (known != graph_->metrics.end()) return known->sources++;
  graph_->metrics.push_back(metric);
  return 0;
}

void Builder::AddCount(const TokenField& count) const { AppendOnce(graph_->counts, count); }

std::vector<Value> Builder::Apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                                  const std::vector<int>& parameters) const {
  Node node{.op = std::move(op),
            .name = path_,
            .layer = graph_->layers - 1,
            .parameters = parameters,
            .always_recomputed = recomputed_,
            .only_in_training = only_in_training_};
  for (const Value& input : inputs) node.inputs.push_back(input.id);
  const StatusOr<ValueTypes> types = node.op->Outputs(graph_->SignatureOf(node));
  if (!types.ok()) Refuse(Cat(node.op->name(), ": ", types.status().message()));

  std::vector<Value> outputs;
  for (ValueType type : *types) {
    type.needs_gradient = graph_->NeedsGradient(node);
    outputs.push_back({graph_, node.outputs.emplace_back(graph_->AddValue(type))});
  }
  graph_->nodes.push_back(std::move(node));
  return outputs;
}

Value Builder::Input(const TokenField& field) const {
  AppendOnce(graph_->inputs, field);
  return Apply(std::make_shared<InputOp>(field), {})[0];
}

void Builder::Refuse(const std::string& why) const {
  throw std::invalid_argument(Cat("in `", path_, "`, ", why));
}

}  // namespace lockstep
