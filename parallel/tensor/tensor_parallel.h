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

// Leaves this rank its share of the heads, the MLP's width and the vocabulary, and puts collectives
// where values enter and leave the nodes so split. With `sequence`, the other nodes take a share of
// the tokens.
void SplitTensors(const TensorOptions& options, Graph& graph);

// These two let the tensor ranks' collectives in one pass run beside products. The first cuts the
// products next to them into the same pieces, and the second starts each as soon as its input
// exists.
void SplitGemms(int64_t pieces, Routine& pass);
void StartCollectivesEarly(Routine& pass);

}  // namespace lockstep
