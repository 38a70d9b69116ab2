#pragma once

#include "graph/instruction.h"
#include "parallel/state.h"

namespace lockstep {

// Sums the gradients over the replicas, in buckets. Each starts right after the last instruction
// that adds to it, and so runs beside the rest of the backward pass.
void ReduceOverReplicas(const State& state, int64_t bucket_bytes, Routine& routine);

}  // namespace lockstep
