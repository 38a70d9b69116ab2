#pragma once

#include "config/settings.h"
#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// Gathers the weights that ZeRO splits, parallel.prefetch uses before they are needed.
void GatherWeights(const ParallelSettings& parallel, const State& state, Program& program,
                   Routine& routine);

}  // namespace lockstep
