#pragma once

#include "graph/instruction.h"

namespace lockstep {

// Where the first thing to touch zeros adds to them, makes it overwrite instead, and leaves that
// part unzeroed. That saves a write and a read of nearly all gradients.
void SkipZeroes(Routine& routine);

}  // namespace lockstep
