#pragma once

#include "dist/mesh.h"
#include "graph/graph.h"

namespace lockstep {

// Appends the node to the graph between two all-to-alls, so that it sees all positions of some
// heads, with those heads' rows of its parameters. Its token fields stay those of this rank's own
// positions.
void AppendWithWholeSequences(Node node, const Membership& ranks, Graph& graph);

}  // namespace lockstep
