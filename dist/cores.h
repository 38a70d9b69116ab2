#pragma once

#include "dist/world.h"

namespace lockstep {

// Returns how many threads this rank should run: `wanted`, or for 0 its share of the cores that
// the job has on this host. Collective over `node`.
//
// By default mpirun binds each of up to two ranks to a single core. That is undone here, unless
// the user asked for a binding.
int ClaimCores(int wanted, const World& node);

}  // namespace lockstep
