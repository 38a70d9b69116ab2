#pragma once

#include "data/loader.h"
#include "data/validation.h"
#include "train/trainer.h"

// The loss on held-out data. What takes a World is collective.
namespace lockstep {

// What eval.batches says. Without that, the sample of eval.sequences, or all that has an end.
ValidationSet ChooseValidation(const Settings& settings, const Blend& blend, bool all_by_default);

// Refuses a set in which no token counts.
Status CheckHasTargets(const Settings& settings, Loader& loader, const ValidationSet& set,
                       const World& world);

// Each source counts by its share of the blend. It ends early if goes_on(batch) says no.
StatusOr<Loss> ValidationLoss(Trainer& trainer, Loader& loader, const ValidationSet& set,
                              const World& world, const std::function<bool(int64_t)>& goes_on);

}  // namespace lockstep
