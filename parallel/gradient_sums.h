#pragma once

#include "graph/instruction.h"
#include "parallel/state.h"

namespace lockstep {

// Completes the gradients of which ranks find only shares: over the tensor ranks, then over the
// replicas in buckets, then between tied copies. Each of the first two starts right after the last
// instruction that adds to it, and so runs beside the rest of the backward pass.
void SumGradients(const State& state, const Groups& groups, int64_t bucket_bytes, Routine& routine);

}  // namespace lockstep
