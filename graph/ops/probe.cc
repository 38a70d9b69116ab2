#include "graph/ops/probe.h"

#include <map>
#include <utility>

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/reduce.h"
#include "kernels/split_norm.h"

namespace lockstep {
namespace {

class ProbeOp : public TokenwiseOp {
 public:
  explicit ProbeOp(int64_t index) : index_(index) {}

  const char* name() const override { return "probe"; }
  StatusOr<ValueTypes> Outputs(const Signature& /*s*/) const override { return ValueTypes(); }
  ShardingRules Rules(const Signature& s) const override { return PointwiseRules(s); }

  void Forward(Emitter& e) const override {
    if (!Counts(e)) return;
    const Tensor squares = e.Temporary(DType::kF32, e.Input(0).rows, 1);
    e.Emit(kernels::RowDot{.a = e.Input(0), .b = e.Input(0), .dots = squares});
    e.Emit(kernels::Sum{squares, e.io().metric(kActivationSquaresMetric).Rows(index_, 1)});
  }

 private:
  // Of the tensor ranks that hold copies of a value, or of a key-value head, the last counts it.
  static bool Counts(const Emitter& e) {
    if (e.InputPlacement(0) == Placement::kByToken) return true;
    const Membership& ranks = e.options().groups[Group::kTensor];
    const Axis& axis = e.InputAxis(0);
    return axis.total * (ranks.index + 1) / ranks.size > axis.first;
  }

  int64_t index_;
};

// The module whose weights make that output of the node; empty if there is none.
std::string ModuleOf(const Graph& graph, const Node& node, size_t output) {
  if (node.parameters.empty() || node.op->reach().crosses_tokens()) return "";
  if (node.op->routed() != nullptr) return node.name + ".experts";
  const std::string& weight =
      graph.tensors[graph.parameters[node.parameters[0]].sections[output].tensor].name;
  return weight.substr(0, weight.rfind('.'));
}

}  // namespace

std::vector<ProbedOutput> ProbesOf(const Graph& model) {
  std::vector<ProbedOutput> probes;
  std::map<std::string, size_t> indices;
  for (auto node = model.nodes.begin(); node + 1 != model.nodes.end(); ++node) {
    const bool ends_block = node->layer > 0 && node[1].layer != node->layer;
    for (size_t i = 0; i < node->outputs.size() && !node->only_in_training; ++i) {
      std::string name = ModuleOf(model, *node, i);
      if (name.empty() && ends_block) name = node->name;
      if (name.empty()) continue;
      const auto [entry, is_new] = indices.try_emplace(name, probes.size());
      ProbedOutput& probe =
          is_new ? probes.emplace_back(ProbedOutput{name}) : probes[entry->second];
      probe.values.push_back(node->outputs[i]);
      probe.width += model.values[node->outputs[i]].axis.size();
    }
  }
  return probes;
}

void AttachProbes(const std::vector<ProbedOutput>& probes, Graph& graph) {
  std::map<int, std::shared_ptr<const Op>> ops;  // by value
  for (int64_t i = 0; i < std::ssize(probes); ++i) {
    for (const int value : probes[i].values) ops[value] = std::make_shared<ProbeOp>(i);
  }
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (!node.outputs.empty()) graph.nodes.push_back(node);
    for (const int value : node.outputs) {
      if (ops.contains(value)) graph.nodes.push_back(node.Beside(ops[value], {value}, {}));
    }
  }
}

}  // namespace lockstep
