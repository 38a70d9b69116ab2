#pragma once

#include "dist/mesh.h"
#include "graph/graph.h"
#include "graph/tape.h"

namespace lockstep {

// Where tensor ranks all-gather a value only to cast it to FP8, each casts its own part first, so
// half as many bytes travel. They agree on the amax beforehand, so no bit of the result changes.
void GatherInFp8(const Graph& graph, const Membership& tensor_ranks, Tape& tape);

}  // namespace lockstep
