#pragma once

#include <vector>

#include "data/batch.h"
#include "parallel/job.h"

namespace lockstep {

// The contents of StepIo::tokens, for as many micro-batches as the batch fills.
std::vector<int32_t> PackTokens(const Job& job, const Groups& groups, const Batch& batch);

}  // namespace lockstep
