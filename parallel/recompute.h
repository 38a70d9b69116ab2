#pragma once

#include "core/settings.h"
#include "graph/tape.h"

namespace lockstep {

// Makes the backward pass compute again, just before it needs them, the buffers that `level` does
// not save. The same instructions run again, so the bits and the dropout masks are the same.
void AddRecomputation(Recompute level, const Graph& graph, Tape& tape);

}  // namespace lockstep
