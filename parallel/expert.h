#pragma once

#include "graph/graph.h"
#include "parallel/job.h"

namespace lockstep {

// Leaves this rank its experts, and its share of their width, and makes tokens travel to them.
void SplitExperts(const Job& job, const Groups& groups, Graph& graph);

}  // namespace lockstep
