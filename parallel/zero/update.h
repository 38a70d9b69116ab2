#pragma once

#include "graph/program.h"
#include "parallel/zero/whole_matrices.h"

namespace lockstep {

// A step of each tensor's optimizer, after which all ranks have the new weights. `corrections`
// follow the steps of an optimizer that needs whole matrices.
Routine UpdateRoutine(const State& state, const Mesh& mesh, const StageRects& stage,
                      const Routine& corrections, Program& program);

// Makes the weights from the masters.
Routine RefreshWeightsRoutine(const State& state, Program& program);

}  // namespace lockstep
