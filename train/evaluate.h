#pragma once

#include "data/loader.h"
#include "train/trainer.h"

namespace lockstep {

// Over eval.batches global batches from the start, or until goes_on(batch) says no. Collective.
StatusOr<Loss> ValidationLoss(Trainer& trainer, Loader& loader, const World& world,
                              const std::function<bool(int64_t)>& goes_on);

// Runs `lockstep eval`, which writes nothing. Collective.
Status Evaluate(const Settings& settings, bool json, const World& launched);

}  // namespace lockstep
