#pragma once

#include "graph/emitter.h"

namespace lockstep {

// Has each node emit its forward kernels, and then in reverse those of its gradients.
Tape Differentiate(const Graph& graph, const EmitOptions& options);

}  // namespace lockstep
