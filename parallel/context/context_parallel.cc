#include "parallel/context/context_parallel.h"

#include <utility>

#include "graph/op.h"
#include "parallel/context/ring_attention.h"
#include "parallel/context/span_relay.h"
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
  const std::shared_ptr<const Relay> relay = NewSpanRelay(mode, ranks);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const Reach reach = node.op->reach();
    const Relayed* relayed = node.op->relayed();
    if (reach.crosses_tokens()) {
      // A halo is far smaller than an all-to-all, so Ulysses takes that too.
      if (relayed != nullptr && (mode == ContextMode::kRing || reach.bounded())) {
        node.op = relayed->With(relay);
      } else if (mode == ContextMode::kRing) {
        node.op = OnARing(node.op);
      } else {
        AppendWithWholeSequences(std::move(node), ranks, graph);
        continue;
      }
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace lockstep
