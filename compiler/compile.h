#pragma once

#include "compiler/job.h"
#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

struct Compiled {
  Program program;
  State state;
};

// For Programs that are compared with one another.
struct CompileOptions {
  bool fuse = true;
  // Draws a token's experts from the seed and its place in the run, so that rounding cannot change
  // them. Their weights still come from the router.
  bool fixed_routing = false;
};

// Needs neither a device nor the other ranks.
Compiled Compile(const Job& job, int rank, const CompileOptions& options = {});

}  // namespace lockstep
