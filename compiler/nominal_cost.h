#pragma once

#include "compiler/job.h"
#include "graph/instruction.h"

// What instructions cost on a typical machine, as the FLOPs that it could do in that time. Passes
// that balance or order work use these and no cluster's figures, so a plan's Program is the run's.
namespace lockstep {

double NominalKernelCost(const Instruction& kernel, const Buffers& buffers, const Job& job);

bool CrossesNodes(Group group, const Job& job);
double NominalCollectiveCost(const Instruction& communication, const Buffers& buffers,
                             const Job& job);
// Of a message between pipeline stages.
double NominalHandoverCost(int64_t bytes, const Job& job);

}  // namespace lockstep
