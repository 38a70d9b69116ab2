#pragma once

#include <memory>
#include <vector>

#include "config/enums.h"
#include "dist/mesh.h"
#include "graph/graph.h"

// Context ranks split each sequence. Only attention looks across tokens, so only it changes.
namespace lockstep {

// A run of positions.
struct PositionSpan {
  int64_t first = 0;
  int64_t count = 0;
};

// The positions of a context rank. Its rows are laid out [span][sequence][position].
std::vector<PositionSpan> OwnSpans(ContextMode mode, const Membership& ranks, int64_t seq_len);

// For a graph that was built for one rank's share of the positions.
void SplitContext(ContextMode mode, const Membership& ranks, Graph& graph);

std::shared_ptr<const Op> RingAttention(float dropout);
std::shared_ptr<const Op> UlyssesAttention(float dropout);

}  // namespace lockstep
