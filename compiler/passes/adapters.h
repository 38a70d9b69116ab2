#pragma once

#include "graph/graph.h"
#include "graph/tape.h"

namespace lockstep {

// Adds LoRA's GEMMs to each GEMM that reads an adapted weight, whichever op emitted it, and puts
// those of the adapters' gradients in place of the weight's own. With s the adapter's scale:
//
//   y  = x · Wᵀ + t · Bᵀ    t = s · x · Aᵀ    dB = dyᵀ · t
//   dx = dy · W + u · A     u = s · dy · B    dA = uᵀ · x
//
// Where ranks split W, they split B as its rows and A as its columns. So a rank's product is a term
// of the sum that W's needs anyway, and the passes gain no collective.
void ApplyAdapters(const Graph& graph, Tape& tape);

}  // namespace lockstep
