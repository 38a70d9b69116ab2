#pragma once

#include "graph/instruction.h"

namespace lockstep {

// Replaces neighbouring instructions by one kernel that does the work of both, with the same bits.
void Fuse(Routine& routine);

}  // namespace lockstep
