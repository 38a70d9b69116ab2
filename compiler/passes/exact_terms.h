#pragma once

#include "compiler/job.h"
#include "graph/tape.h"

namespace lockstep {

// Makes the sums over micro-batches and ranks exact, with no change in any op. What a node adds to
// a weight's gradient in one phase goes into zeros instead, and is then rounded and added to sums
// in f64 as one term. A Release of the gradient ends a term early. What a kernel adds to a metric
// goes to that metric's digits likewise. `micro_batches` counts those of all data ranks.
void RoundTerms(const Graph& graph, const Mesh& mesh, int64_t micro_batches, Tape& tape);

}  // namespace lockstep
