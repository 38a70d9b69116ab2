#pragma once

#include "checkpoint/checkpoint.h"
#include "model/model.h"
#include "parallel/zero/state.h"
#include "runtime/executor.h"

namespace lockstep {

// Refuses a model other than the checkpoint's, and names the differences. A branch may have other
// rotary positions, and a larger vocabulary.
Status CheckSameModel(const Checkpoint& checkpoint, const Model& model, bool is_branch);

// The files of the checkpoint that these settings start from: the run's newest, or else
// checkpoint.from. None if there is no such checkpoint, or if it does not open.
ModelFiles FilesOfStartingPoint(const Settings& settings);

// Weights that were trained to give a token's one expert the weight 1 go on doing so, though a new
// model of these settings would give it its score. Collective.
void KeepSavedRouting(const Settings& settings, const World& world, Model& model);

// Reads what this rank holds of the masters, and of the moments if asked. The rows that a larger
// vocabulary adds start as the mean of the saved ones, with moments of zero.
Status ReadState(Checkpoint& checkpoint, const State& state, bool with_optimizer,
                 Executor& executor);

}  // namespace lockstep
