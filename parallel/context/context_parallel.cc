#include "parallel/context/context_parallel.h"

#include "graph/ops/attention.h"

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
  const auto spread = mode == ContextMode::kRing ? RingAttention : UlyssesAttention;
  for (Node& node : graph.nodes) {
    if (const auto* attention = dynamic_cast<const AttentionOp*>(node.op.get())) {
      node.op = spread(attention->dropout());
    }
  }
}

}  // namespace lockstep
