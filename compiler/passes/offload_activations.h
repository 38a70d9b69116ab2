#pragma once

#include "compiler/job.h"
#include "graph/program.h"

namespace lockstep {

// Puts into the store what a forward pass saves, the earliest first, for as long as the link can
// have it gone before the backward pass starts; and fetches it back just in time.
void OffloadActivations(const Job& job, Buffers& buffers, Routine& routine);

}  // namespace lockstep
