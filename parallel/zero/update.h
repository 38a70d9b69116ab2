#pragma once

#include "compiler/job.h"
#include "graph/program.h"
#include "parallel/zero/whole_matrices.h"

namespace lockstep {

// Leaves the squared norm of the whole gradient among the totals, and sums those over all ranks.
Routine NormRoutine(const Job& job, const State& state, const StepIo& io);

// A step of the optimizer, which follows that.
Routine UpdateRoutine(const Job& job, const State& state, const RectsOfRank& rects_of,
                      Program& program);

// Makes the weights from the masters.
Routine RefreshWeightsRoutine(const State& state, Program& program);

// Sums the step's totals over all ranks.
void SumTotals(const Job& job, const StepIo& io, Routine& routine);

}  // namespace lockstep
