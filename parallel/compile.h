#pragma once

#include "graph/program.h"
#include "parallel/job.h"
#include "parallel/state.h"

namespace lockstep {

struct Compiled {
  Program program;
  State state;
};

// Needs neither a device nor the other ranks.
Compiled Compile(const Job& job, int rank);

}  // namespace lockstep
