#include "parallel/tensor/tensor_parallel.h"

#include <algorithm>
#include <list>
#include <map>
#include <tuple>
#include <utility>

#include "graph/op.h"
#include "parallel/tensor/redistribute.h"

namespace lockstep {
namespace {

class TensorSplitter {
 public:
  TensorSplitter(const TensorOptions& options, Graph& graph)
      : options_(options),
        graph_(graph),
        home_(options.sequence ? Placement::kByToken : Placement::kReplicated) {}

  void Run() {
    for (ValueType& value : graph_.values) Share(value.axis);
    for (Parameter& parameter : graph_.parameters) {
      Share(parameter.cols);
      for (Parameter::Section& section : parameter.sections) Share(section.axis);
    }
    uses_.resize(graph_.values.size());
    makers_.resize(graph_.values.size());
    for (const Node& node : graph_.nodes) {
      for (const int input : node.inputs) ++uses_[input];
    }
    for (Node& node : graph_.nodes) Place(std::move(node));
    graph_.nodes.assign(std::make_move_iterator(nodes_.begin()),
                        std::make_move_iterator(nodes_.end()));
  }

 private:
  using Position = std::list<Node>::iterator;

  void Share(Axis& axis) const {
    if (axis.tensor_parallel()) axis.Narrow(options_.ranks.index, options_.ranks.size);
  }

  void SetPlacement(Placement placement, ValueType& type) const {
    const int64_t rows = graph_.sequences * graph_.seq_len;
    type.placement = placement;
    type.rows = placement == Placement::kByToken ? rows / options_.ranks.size : rows;
  }

  // A value can be given any placement but a partial sum. It stays one only for its sole user, and
  // within its layer.
  bool Fits(const ShardingRule& rule, const Node& node) const {
    if (rule.outputs == Placement::kByToken && !options_.sequence) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.inputs[i];
      const bool partial = graph_.values[input].placement == Placement::kPartial &&
                           uses_[input] == 1 && makers_[input]->layer == node.layer;
      if (rule.inputs[i] == Placement::kPartial && !partial) return false;
    }
    return true;
  }

  void Place(Node node) {
    const ShardingRules rules = node.op->Rules(graph_.SignatureOf(node));
    const ShardingRule& rule = *std::find_if(rules.begin(), rules.end() - 1,
                                             [&](const ShardingRule& r) { return Fits(r, node); });
    for (size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = Convert(node.inputs[i], rule.inputs[i], node);
    for (const int p : graph_.AllParametersOf(node))
      graph_.parameters[p].partial_gradient = rule.outputs != Placement::kReplicated;
    const auto placed = nodes_.insert(nodes_.end(), std::move(node));
    for (const int output : placed->outputs) {
      SetPlacement(rule.outputs, graph_.values[output]);
      makers_[output] = placed;
    }
  }

  // A value goes home as soon as it is made, and from there to where `user` wants it.
  int Convert(int value, Placement to, const Node& user) {
    const Placement from = graph_.values[value].placement;
    if (from == to) return value;
    // Evaluation runs a loss with a teacher, but makes none of the teacher's values.
    Node neighbour = user.Beside(nullptr, {}, {});
    neighbour.only_in_training |= makers_[value]->only_in_training;
    if (from != home_ && from != Placement::kReplicated) {
      value = Redistribute(value, home_, *makers_[value], std::next(makers_[value]));
      if (to == home_) return value;
    }
    const ValueType& type = graph_.values[value];
    const bool has_all = type.placement == Placement::kReplicated && to == Placement::kBroadcast;
    return has_all && !type.needs_gradient ? value
                                           : Redistribute(value, to, neighbour, nodes_.end());
  }

  // Converts a value once for all of a layer's users.
  int Redistribute(int value, Placement to, const Node& neighbour, Position before) {
    const auto [entry, is_new] = converted_.try_emplace({value, to, neighbour.layer});
    if (!is_new) return entry->second;
    ValueType type = graph_.values[value];
    const Placement from = type.placement;
    SetPlacement(to, type);
    entry->second = graph_.AddValue(type);
    const bool only_for_experts =
        !options_.sequence && (from == Placement::kByToken || to == Placement::kByToken);
    const int64_t pieces = only_for_experts ? 1 : options_.pieces;
    nodes_.insert(
        before, neighbour.Beside(NewRedistributeOp(from, type, pieces), {value}, {entry->second}));
    return entry->second;
  }

  const TensorOptions& options_;
  Graph& graph_;
  Placement home_;  // of the residual stream
  std::list<Node> nodes_;
  std::vector<int> uses_;         // by value
  std::vector<Position> makers_;  // by value
  std::map<std::tuple<int, Placement, int>, int> converted_;
};

}  // namespace

void SplitTensors(const TensorOptions& options, Graph& graph) {
  if (options.ranks.size > 1) TensorSplitter(options, graph).Run();
}

}  // namespace lockstep
