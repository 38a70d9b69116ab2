#include "graph/logit_sources.h"

#include <algorithm>

namespace lockstep {

void DeclareLogitSource(const Builder& b, Value projected, int64_t first, int64_t count,
                        float power) {
  Graph& graph = b.graph();
  const auto makes_it = [&](const Node& n) {
    return std::ranges::count(n.outputs, projected.id) > 0;
  };
  const Node& linear = *std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), makes_it);
  const auto output = std::ranges::find(linear.outputs, projected.id) - linear.outputs.begin();
  for (const int p : linear.parameters) {
    const auto& [tensor, first_row, heads] = graph.parameters[p].sections[output];
    graph.logit_sources.push_back(
        {b.path(), tensor, first_row + first, count, heads.width, heads.count, power});
  }
}

}  // namespace lockstep
