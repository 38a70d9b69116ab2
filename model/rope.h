#pragma once

#include <vector>

#include "model/config.h"

namespace lockstep {

// Radians a position, for each pair of a head's elements.
std::vector<float> RopeFrequencies(const RopeConfig& rope, int64_t head_dim);

}  // namespace lockstep
