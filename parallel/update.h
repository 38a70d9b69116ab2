#pragma once

#include "graph/program.h"
#include "parallel/job.h"
#include "parallel/state.h"

namespace lockstep {

// Takes the norm of the whole gradient, and then an optimizer step.
Routine UpdateRoutine(const Job& job, const State& state, const StepIo& io);

// Makes the weights from the masters.
Routine PublishRoutine(const State& state);

// Sums the step's totals over all ranks.
void SumTotals(const Job& job, const StepIo& io, Routine& routine);

}  // namespace lockstep
