#pragma once

#include "checkpoint/checkpoint.h"
#include "model/model.h"
#include "parallel/zero/state.h"
#include "runtime/executor.h"

namespace lockstep {

// Refuses a model other than the checkpoint's, and names the differences. A branch may have other
// rotary positions, and a larger vocabulary.
Status CheckSameModel(const Checkpoint& checkpoint, const Model& model, bool is_branch);

// Weights that were trained to give a token's one expert the weight 1 go on doing so, though a new
// model would give it its score. Only the root calls `saved_files`. Collective.
void KeepSavedRouting(const std::function<ModelFiles()>& saved_files, const World& world,
                      Model& model);

// Reads what this rank holds of the masters, and of the moments if asked. The rows that a larger
// vocabulary adds start as the mean of the saved ones, with moments of zero.
Status ReadState(Checkpoint& checkpoint, const State& state, bool with_optimizer,
                 Executor& executor);

}  // namespace lockstep
