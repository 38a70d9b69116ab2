#pragma once

#include <span>
#include <vector>

#include "parallel/job.h"

namespace lockstep {

// The contents of StepIo::tokens, from a data rank's whole sequences.
std::vector<int32_t> PackTokens(const Job& job, const Groups& groups, std::span<const int32_t> ids,
                                std::span<const int32_t> targets, int64_t first_sample);

}  // namespace lockstep
