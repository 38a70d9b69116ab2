#pragma once

#include "graph/graph.h"
#include "graph/tape.h"

namespace lockstep {

// Puts the words of each weight that is held in NF4 in its place. A node's forward pass and its
// backward pass each dequantise what they read of them into a buffer of their own.
void WidenNf4(const Graph& graph, Tape& tape);

}  // namespace lockstep
