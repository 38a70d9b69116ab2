#pragma once

#include "data/loader.h"
#include "data/validation.h"
#include "train/trainer.h"

// The loss on held-out data. The functions that take a World are collective.
namespace lockstep {

// The set that eval.batches names; or else the sample of eval.sequences, or all finite data.
ValidationSet ChooseValidation(const Settings& settings, const Blend& blend, bool all_by_default);

// Refuses a set in which no token counts.
Status CheckHasTargets(const Settings& settings, Loader& loader, const ValidationSet& set,
                       const World& world);

// The loss, with each source weighted by its share. It ends early if goes_on(batch) is false.
StatusOr<Loss> ValidationLoss(Trainer& trainer, Loader& loader, const ValidationSet& set,
                              const World& world, const std::function<bool(int64_t)>& goes_on);

}  // namespace lockstep
