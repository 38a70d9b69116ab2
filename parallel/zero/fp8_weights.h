#pragma once

#include <functional>

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// Makes this rank's part of all FP8 weights from their masters. An amax covers the whole of a
// parameter, however the ranks split it. If `update` is given, it comes first, for each run of
// masters.
void CastWeights(const State& state,
                 const std::function<void(const FlatBucket&, const Trainable&)>& update,
                 Program& program, Routine& routine);

}  // namespace lockstep
