#pragma once

#include "graph/tape.h"

namespace lockstep {

// CastOperands with block scaling, where all operands are E4M3, and no cast waits for an amax.
void CastOperandsToBlocks(Tape& tape);

}  // namespace lockstep
