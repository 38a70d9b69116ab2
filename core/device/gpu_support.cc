#include "core/device/gpu_support.h"

namespace lockstep {

Status CheckComputeCapability(const std::string& card, int major, int minor) {
  if (major >= 8) return OkStatus();
  return BadInput(card, " has compute capability ", major, ".", minor,
                  ", and Lockstep needs 8.0 (an A100) or later; pick another card with "
                  "CUDA_VISIBLE_DEVICES, or set run.device=cpu");
}

#if !LOCKSTEP_WITH_CUDA
Status CheckDriver() { return OkStatus(); }
Status CheckGpu(const Device& /*device*/) { return OkStatus(); }
#endif

}  // namespace lockstep
