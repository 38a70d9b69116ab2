#pragma once

#include "graph/program.h"
#include "parallel/zero/whole_matrices.h"

namespace lockstep {

// A step of each tensor's optimizer, after which all ranks have the new weights. `seed` keys random
// rounding. `corrections` follow the steps of an optimizer that needs whole matrices.
Routine UpdateRoutine(const State& state, const Mesh& mesh, const StageRects& stage, uint64_t seed,
                      const Routine& corrections, Program& program);

// Makes the weights from the masters.
Routine RefreshWeightsRoutine(const State& state, Program& program);

}  // namespace lockstep
