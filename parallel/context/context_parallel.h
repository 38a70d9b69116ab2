#pragma once

#include <vector>

#include "config/enums.h"
#include "dist/mesh.h"
#include "graph/graph.h"

// Context ranks split each sequence. Only the ops that reach across tokens change.
namespace lockstep {

// A run of positions.
struct PositionSpan {
  int64_t first = 0;
  int64_t count = 0;
};

// The positions of a context rank. Its rows are laid out [span][sequence][position].
std::vector<PositionSpan> OwnSpans(ContextMode mode, const Membership& ranks, int64_t seq_len);

// Takes a graph that was built for one rank's share of the positions, and whose Outline allows the
// mode.
void SplitContext(ContextMode mode, const Membership& ranks, Graph& graph);

}  // namespace lockstep
