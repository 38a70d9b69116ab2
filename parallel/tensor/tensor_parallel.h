#pragma once

#include "dist/mesh.h"
#include "graph/graph.h"
#include "graph/instruction.h"

namespace lockstep {

struct TensorOptions {
  Membership ranks;
  bool sequence = false;
  int64_t pieces = 1;
};

// Leaves this rank its share of the heads, the MLP's width and the vocabulary. Each node takes the
// first of its op's sharding rules that fits, and collectives convert the values in between. With
// `sequence`, the nodes that split no features take a share of the tokens.
void SplitTensors(const TensorOptions& options, Graph& graph);

// Cuts the GEMMs next to the tensor ranks' collectives into the same pieces, so that they overlap.
void SplitGemms(int64_t pieces, Routine& pass);
// Starts each of those collectives as soon as its input exists.
void StartCollectivesEarly(Routine& pass);

}  // namespace lockstep
