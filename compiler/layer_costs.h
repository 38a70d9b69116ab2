#pragma once

#include <vector>

#include "compiler/job.h"
#include "graph/instruction.h"

// What each layer of a job's model costs, found by lowering its Graph.
namespace lockstep {

// The kernels that one whole sequence needs, forward and backward, on one rank and in fp32.
Routine KernelsOfASequence(const Job& job);

// The contents of Job::layer_flops.
std::vector<double> LayerFlops(const Job& job);

// The contents of Job::layer_costs, for a job that has all its other fields.
std::vector<double> LayerCosts(const Job& job);

}  // namespace lockstep
