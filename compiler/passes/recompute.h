#pragma once

#include "config/enums.h"
#include "graph/graph.h"
#include "graph/tape.h"

namespace lockstep {

// Makes the backward pass compute again, just before it needs them, the buffers that `levels` do
// not save. The same instructions run again, so the bits and the dropout masks are the same.
// The levels are by layer.
void AddRecomputation(const std::vector<Recompute>& levels, const Graph& graph, Tape& tape);

}  // namespace lockstep
