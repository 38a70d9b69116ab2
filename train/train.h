#pragma once

#include "config/settings.h"
#include "dist/world.h"

namespace lockstep {

// Runs `lockstep train`. Collective; all ranks return the same status.
Status Train(const Settings& settings, const World& launched);

}  // namespace lockstep
