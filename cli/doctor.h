#pragma once

#include "config/settings.h"
#include "dist/world.h"

namespace lockstep {

// Runs `lockstep doctor`. Collective; all ranks return the same status.
Status Doctor(const Settings& settings, bool json, const World& launched);

}  // namespace lockstep
