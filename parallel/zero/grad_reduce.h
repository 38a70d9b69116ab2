#pragma once

#include "parallel/zero/gradient_reducer.h"

namespace lockstep {

// Turns the shares of the gradient that the ranks find into its sum, on the ranks that update it. A
// bucket's reduction starts right after the last instruction that adds to it, and so runs beside
// the rest of the backward pass.
void ReduceGradients(GradientReducer& reducer, const State& state, bool reshard, Program& program,
                     Routine& routine);

// Adds this rank's share of the squared gradient norm to the metrics, in all and if asked by layer.
void AddGradientSquares(GradientReducer& reducer, const State& state, const StepIo& io,
                        Routine& routine);

}  // namespace lockstep
