#pragma once

#include <functional>

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

using UpdateOfRun = std::function<void(const FlatBucket&, const Trainable&)>;

// Makes this rank's part of all FP8 weights from their masters, and all their amaxes. If `update`
// is given, it comes first, for each run of masters, and frozen weights stay as they are.
void CastWeights(const State& state, const UpdateOfRun& update, Program& program, Routine& routine);

}  // namespace lockstep
