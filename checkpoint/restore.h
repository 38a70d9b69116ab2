#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/executor.h"
#include "model/config.h"
#include "parallel/state.h"

namespace lockstep {

// Refuses a model other than the checkpoint's, and names the differences. A branch may have other
// rotary positions.
Status CheckSameModel(const Checkpoint& checkpoint, const ModelConfig& model, bool is_branch);

// Reads what this rank holds of the masters, and of the moments if asked.
Status ReadState(Checkpoint& checkpoint, const State& state, bool with_optimizer,
                 Executor& executor);

}  // namespace lockstep
