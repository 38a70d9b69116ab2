#pragma once

#include "compiler/job.h"
#include "graph/graph.h"

namespace lockstep {

// Leaves this rank its experts, and its share of their width, and makes tokens travel to them.
void SplitExperts(const Job& job, const Groups& groups, Graph& graph);

}  // namespace lockstep
