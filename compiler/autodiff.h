#pragma once

#include "graph/emitter.h"

namespace lockstep {

// Has each node emit its forward kernels, and then in reverse those of its gradients. They come out
// with the GEMMs of adapters, and with weights in NF4 widened.
Tape Differentiate(const Graph& graph, const EmitOptions& options);

}  // namespace lockstep
