#pragma once

#include "launch/process.h"

namespace lockstep {

// The batch of one step as InspectBatch gives it, for the words `[RUN | CONFIG.toml] [key=value
// ...]`.
StatusOr<std::string> InspectStep(const Words& words, int64_t step, bool json);

}  // namespace lockstep
