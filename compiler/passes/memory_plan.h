#pragma once

#include "graph/program.h"

namespace lockstep {

// Gives every buffer in use its offset in one arena: the lasting ones first, and after them the
// passing ones, which share memory where their lives do not meet. Streams must be ordered first.
void PlanMemory(Program& program, const Target& target);

}  // namespace lockstep
