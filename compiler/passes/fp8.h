#pragma once

#include "config/enums.h"
#include "graph/tape.h"

namespace lockstep {

// Casts the other operands of the GEMMs that use an FP8 weight or find its gradient: activations
// to E4M3 and their gradients to E5M2, or in blocks to E4M3. FP8 operands must run along the depth,
// so the weight gradient takes transposes, which come from the same casts. An activation is then
// saved only as that transpose. One that is computed again is cast again, to the same values.
void CastOperands(Fp8Scaling scaling, Tape& tape);

// Keeps the transpose of a weight for as long as the weight itself stays whole.
void TransposeWeightsOnce(Routine& routine);

}  // namespace lockstep
