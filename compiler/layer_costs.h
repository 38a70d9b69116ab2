#pragma once

#include <vector>

#include "compiler/job.h"

// What each layer of a job's model costs, found by lowering its Graph.
namespace lockstep {

// The contents of Job::layer_flops.
std::vector<double> LayerFlops(const Job& job);

// The contents of Job::layer_costs, for a job that has all its other fields.
std::vector<double> LayerCosts(const Job& job);

}  // namespace lockstep
