#pragma once

#include <vector>

#include "compiler/job.h"
#include "data/batch.h"

namespace lockstep {

// The batch's tokens that routers count: all but padding, whether or not their targets have a loss.
int64_t RoutedTokens(const DataSettings& data, const Batch& batch);

// The contents of StepIo::tokens, for as many micro-batches as the batch fills.
std::vector<int32_t> PackTokens(const Job& job, const Groups& groups, const Batch& batch);

}  // namespace lockstep
