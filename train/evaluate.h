#pragma once

#include "config/settings.h"
#include "dist/world.h"

namespace lockstep {

// Runs `lockstep eval`, which leaves no file. Collective.
Status Evaluate(const Settings& settings, bool json, const World& launched);

}  // namespace lockstep
