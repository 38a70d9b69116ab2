#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/settings.h"
#include "core/device/device.h"
#include "dist/topology/topology.h"
#include "dist/world.h"

namespace lockstep {

// Opens this rank's GPU, or its share of the host's cores, and notes in `place` where that is.
// Collective.
StatusOr<std::unique_ptr<Device>> OpenDevice(const RunSettings& run, const World& world,
                                             Place& place);

// A launcher either shows each rank its own GPU, or all ranks every GPU.
inline int ChooseGpu(int local_rank, int visible) { return local_rank % visible; }

// What identifies a rank's GPU to NCCL: the card, and NCCL_HOSTID if that is set.
std::string GpuClaim(const std::string& uuid);

// Refuses two ranks of `host` with one claim. `claims` is by local rank.
Status CheckGpuClaims(const std::string& host, const std::vector<std::string>& claims);

}  // namespace lockstep
