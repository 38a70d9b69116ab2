#pragma once

#include "compiler/job.h"
#include "graph/instruction.h"

namespace lockstep {

// Whether collectives run beside the routine's kernels so much of the time that those should always
// leave them some SMs.
bool NeedsSpareSms(const Routine& routine, const Buffers& buffers, const Job& job);

}  // namespace lockstep
