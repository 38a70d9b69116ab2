#include "core/device/gpu_support.h"

#include "core/device/cpu/host.h"

namespace lockstep {

Status CheckComputeCapability(const std::string& card, int major, int minor) {
  if (major >= 8) return OkStatus();
  return BadInput(card, " has compute capability ", major, ".", minor,
                  ", and Lockstep needs 8.0 (an A100) or later; pick another card with "
                  "CUDA_VISIBLE_DEVICES, or set run.device=cpu");
}

Status CheckGpu(const Device& device) {
  if (device.kind() != DeviceKind::kCuda) return OkStatus();
  const int capability = device.target().compute_capability;
  return CheckComputeCapability(Cat(device.name(), " on ", cpu::HostName()), capability / 10,
                                capability % 10);
}

#if !LOCKSTEP_WITH_CUDA
Status CheckDriver() { return OkStatus(); }
#endif

}  // namespace lockstep
