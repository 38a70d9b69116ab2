#include "dist/topology/nvlink.h"

#include <algorithm>

#include "dist/topology/nvml.h"

namespace lockstep {
namespace {

constexpr int kNvlinkCapability = 2;  // NVML_P2P_CAPS_INDEX_NVLINK

}  // namespace

int NvlinkIsland(const std::string& bus_id) {
  const Nvml nvml;
  void* own = nullptr;
  unsigned index = 0;
  unsigned count = 0;
  if (!nvml.Call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &own) ||
      !nvml.Call("nvmlDeviceGetIndex", own, &index) ||
      !nvml.Call("nvmlDeviceGetCount_v2", &count)) {
    return -1;
  }
  for (unsigned i = 0; i < count; ++i) {
    void* other = nullptr;
    int status = -1;
    if (i != index && nvml.Call("nvmlDeviceGetHandleByIndex_v2", i, &other) &&
        nvml.Call("nvmlDeviceGetP2PStatus", own, other, kNvlinkCapability, &status) &&
        status == 0) {
      return static_cast<int>(std::min(i, index));
    }
  }
  return -1;
}

}  // namespace lockstep
