#include "compiler/freeze.h"

#include <algorithm>
#include <utility>

#include "graph/op.h"

namespace lockstep {
namespace {

// Removes the items that `leaves` marks, and returns them.
template <class T>
std::vector<T> Extract(const std::vector<bool>& leaves, std::vector<T>& items) {
  std::vector<T> taken;
  for (size_t i = 0; const T& item : std::exchange(items, {}))
    (leaves[i++] ? taken : items).push_back(item);
  return taken;
}

// Moves some outputs of a separable node to a new node, with parameters of its own.
Node SplitOff(const std::vector<bool>& leaves, Node& node, Graph& graph) {
  Node part = node;
  part.outputs = Extract(leaves, node.outputs);
  for (int& p : part.parameters) {
    Parameter parameter = graph.parameters[p];
    parameter.sections = Extract(leaves, graph.parameters[p].sections);
    p = static_cast<int>(graph.parameters.size());
    graph.parameters.push_back(std::move(parameter));
  }
  return part;
}

}  // namespace

void Freeze(const std::vector<Policy>& policies, Graph& graph) {
  if (std::ranges::none_of(policies, &Policy::frozen)) return;
  const auto is_frozen = [&](const Parameter::Section& s) { return policies[s.tensor].frozen; };
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.op->separable()) {
      const std::vector<Parameter::Section>& weights =
          graph.parameters[node.parameters[0]].sections;
      std::vector<bool> frozen(weights.size());
      std::transform(weights.begin(), weights.end(), frozen.begin(), is_frozen);
      if (frozen != std::vector<bool>(frozen.size(), frozen[0]))
        graph.nodes.push_back(SplitOff(frozen, node, graph));
    }
    graph.nodes.push_back(std::move(node));
  }
  for (Parameter& p : graph.parameters) p.frozen = std::ranges::all_of(p.sections, is_frozen);
  for (const Node& node : graph.nodes) {
    for (const int output : node.outputs)
      graph.values[output].needs_gradient = graph.NeedsGradient(node);
  }
}

}  // namespace lockstep
