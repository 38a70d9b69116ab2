#pragma once

#include "core/settings.h"

namespace lockstep {

// For `step` of `steps`, counting from 1.
double LearningRate(const OptimizerSettings& optimizer, int64_t step, int64_t steps);

}  // namespace lockstep
