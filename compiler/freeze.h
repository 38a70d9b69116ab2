#pragma once

#include <vector>

#include "graph/graph.h"
#include "optim/policy.h"

namespace lockstep {

// Marks the parameters whose tensors are all frozen, and the values that then need no gradient. A
// fused linear that is frozen in part becomes two, of which the trained one keeps the parameters'
// numbers. It must come before any axis is split.
void Freeze(const std::vector<Policy>& policies, Graph& graph);

}  // namespace lockstep
