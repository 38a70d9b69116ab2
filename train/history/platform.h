#pragma once

#include "compiler/job.h"
#include "dist/world.h"
#include "train/history/changes.h"

namespace lockstep {

// Records this launch's Platform in the history of a run with run.reproducible, and warns of what
// makes its bits differ from the earlier launch's. Refuses ranks on unlike platforms. Collective.
Status AmendPlatform(const Job& job, const Device& device, const World& world, RunHistory& history,
                     Amendment& amendment);

}  // namespace lockstep
