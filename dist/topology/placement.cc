#include "dist/topology/placement.h"

#include <algorithm>
#include <cstdlib>

#include "core/device/cpu/host.h"
#include "core/portable.h"
#include "dist/topology/machine.h"
#include "dist/topology/nvml.h"

namespace lockstep {
namespace {

Status CheckDeviceChoice(DeviceChoice choice, int gpus, bool others_have_gpus) {
  if (gpus > 0 || choice == DeviceChoice::kCpu) return OkStatus();
  if (choice == DeviceChoice::kCuda) {
    return BadInput("run.device=cuda, but ",
                    kWithCuda ? "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES"
                              : "this lockstep was built without CUDA; see docs/install.md");
  }
  if (!others_have_gpus) return OkStatus();
  return BadInput("other ranks see a GPU, but this one on ", cpu::HostName(),
                  " does not; give it one, or set run.device=cpu");
}

// The lowest index among this host's GPUs that reach the one at `bus_id` over NVLink, itself
// included. It is -1 if there is no other, or no NVML, which comes with NVIDIA's driver.
int NvlinkIsland(const std::string& bus_id) {
  constexpr int kNvlinkCapability = 2;  // NVML_P2P_CAPS_INDEX_NVLINK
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

}  // namespace

std::string GpuClaim(const std::string& uuid) {
  const char* host_id = std::getenv("NCCL_HOSTID");
  return host_id == nullptr ? uuid : Cat(uuid, " with NCCL_HOSTID=", host_id);
}

Status CheckGpuClaims(const std::string& host, const std::vector<std::string>& claims) {
  for (auto claim = claims.begin(); claim != claims.end(); ++claim) {
    const auto earlier = std::find(claims.begin(), claim, *claim);
    if (earlier == claim) continue;
    return BadInput("local ranks ", earlier - claims.begin(), " and ", claim - claims.begin(),
                    " of ", host, " would share GPU ", *claim,
                    "; start one rank for each GPU, or set run.device=cpu");
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<Device>> OpenDevice(const RunSettings& run, const World& world,
                                             Place& place) {
  const World host = world.Host();
  const int gpus = run.device == DeviceChoice::kCpu ? 0 : VisibleGpus();
  LS_TRY(world.Agree(CheckDeviceChoice(run.device, gpus, world.Any(gpus > 0))));
  const int gpu = gpus > 0 ? ChooseGpu(host.rank(), gpus) : -1;
  if (gpus > 0) {
    LS_TRY(world.Agree(CheckGpuClaims(cpu::HostName(), host.Gather(GpuClaim(GpuUuid(gpu))))));
    place.gpu = GpuBusId(gpu);
    place.nvlink = NvlinkIsland(place.gpu);
  }
  Machine machine(/*with_devices=*/gpus > 0);
  machine.MoveNear(place.gpu);
  place.near = machine.Around(place.gpu);
  const int share = machine.ShareOfCores(host);
  return gpus > 0 ? OpenGpu(gpu) : OpenCpu(run.threads > 0 ? static_cast<int>(run.threads) : share);
}

}  // namespace lockstep
