#pragma once

#include "compiler/job.h"
#include "graph/program.h"

namespace lockstep {

// Logs where a GPU cannot use its fast kernels for this job, and what would let it.
void NameSlowPaths(const Job& job, const Program& program);

}  // namespace lockstep
