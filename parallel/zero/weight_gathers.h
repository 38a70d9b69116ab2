#pragma once

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// Gathers the weights that ZeRO splits, `prefetch` layers before they are needed.
void GatherWeights(bool reshard, int64_t prefetch, const State& state, Program& program,
                   Routine& routine);

}  // namespace lockstep
