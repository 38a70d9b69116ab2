#include "parallel/context/context_parallel.h"

#include <utility>

#include "parallel/context/ring_attention.h"
#include "parallel/context/ulysses.h"

namespace lockstep {

// Late queries see more keys, so on a ring each rank takes an early span and a late one.
std::vector<PositionSpan> OwnSpans(ContextMode mode, const Membership& ranks, int64_t seq_len) {
  const int64_t share = seq_len / ranks.size;
  if (ranks.size == 1 || mode == ContextMode::kUlysses) return {{ranks.index * share, share}};
  const int64_t half = share / 2;
  return {{ranks.index * half, half}, {seq_len - (ranks.index + 1) * half, half}};
}

void SplitContext(ContextMode mode, const Membership& ranks, Graph& graph) {
  if (ranks.size == 1) return;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool changes = node.op->reach().crosses_tokens();
    if (changes && mode == ContextMode::kUlysses) {
      AppendWithWholeSequences(std::move(node), ranks, graph);
      continue;
    }
    if (changes) node.op = OnARing(node.op);
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace lockstep
