#pragma once

#include <functional>
#include <span>

#include "config/settings.h"
#include "dist/world.h"
#include "train/trainer.h"
#include "train/verify/shrink.h"

namespace lockstep {

// Runs `lockstep verify`. Collective; all ranks return the same status.
Status Verify(const Settings& settings, const World& launched);

// Verify's comparisons. `inspect` sees each Trainer under test whenever it has new gradients.
Status VerifyTrial(const Trial& trial, Device& device, const World& world,
                   const std::function<void(Trainer&)>& inspect = nullptr);

// The distance between two gradients over the norm of the expected one or, where that is near zero,
// over a thousandth of `whole_norm`, that of the whole model's.
double RelativeError(std::span<const float> got, std::span<const float> expected,
                     double whole_norm);

}  // namespace lockstep
