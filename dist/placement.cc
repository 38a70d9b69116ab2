#include "dist/placement.h"

#include <algorithm>
#include <cstdlib>

#include "core/cpu/host.h"
#include "core/portable.h"
#include "dist/cores.h"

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

StatusOr<std::unique_ptr<Device>> OpenDevice(const RunSettings& run, const World& world) {
  const World node = world.Node();
  const int gpus = run.device == DeviceChoice::kCpu ? 0 : VisibleGpus();
  LS_TRY(world.Agree(CheckDeviceChoice(run.device, gpus, world.Max(gpus) > 0)));
  const int threads = ClaimCores(static_cast<int>(run.threads), node);
  if (gpus == 0) return OpenCpu(threads);

  const int gpu = ChooseGpu(node.rank(), gpus);
  LS_TRY(world.Agree(CheckGpuClaims(cpu::HostName(), node.Gather(GpuClaim(GpuUuid(gpu))))));
  return OpenGpu(gpu);
}

}  // namespace lockstep
