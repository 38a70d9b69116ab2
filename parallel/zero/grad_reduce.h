#pragma once

#include "config/settings.h"
#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// Turns the shares of the gradient that the ranks find into its sum, on the ranks that update it. A
// bucket's reduction starts right after the last instruction that adds to it, and so runs beside
// the rest of the backward pass.
void ReduceGradients(const ParallelSettings& parallel, const State& state, Program& program,
                     Routine& routine);

// Adds this rank's share of the squared gradient norm to the metrics, in all and if asked by layer.
void AddGradientSquares(const State& state, const StepIo& io, Routine& routine);

}  // namespace lockstep
