#pragma once

#include <vector>

#include "core/device/device.h"
#include "dist/world.h"

namespace lockstep {

// What would make a job fail or hang later: this host's limits, addresses and libraries. Every rank
// gets a status for each check, in the same order. Collective.
std::vector<Status> CheckHost(const World& world, DeviceKind device);

// Whether communicators can run at once. The numbers are as the libraries give them, such as 22602
// and 12030.
Status CheckConcurrentNccl(int nccl, int cuda_driver);
// The same, of the loaded libraries. Only a build with CUDA has it.
Status CheckConcurrentNccl();

}  // namespace lockstep
