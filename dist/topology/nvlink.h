#pragma once

#include <string>

namespace lockstep {

// The lowest index among this host's GPUs that reach the one at `bus_id` over NVLink, itself
// included. It is -1 if there is no other, or no NVML, which comes with NVIDIA's driver.
int NvlinkIsland(const std::string& bus_id);

}  // namespace lockstep
