#pragma once

#include <string>
#include <vector>

#include "core/device/target.h"
#include "graph/program.h"

namespace lockstep {

// A line for each reason that keeps a kernel of the training step off a GPU's fast path.
std::vector<std::string> SlowPaths(const Program& program, const Target& target);

}  // namespace lockstep
