#pragma once

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// Turns the shares of the gradient that the ranks find into its sum, on the ranks that update it. A
// bucket's sums start right after the last instruction that adds to it, and so run beside the rest
// of the backward pass.
void SumGradients(const ParallelSettings& parallel, const State& state, Program& program);

}  // namespace lockstep
