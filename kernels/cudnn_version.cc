#include "kernels/cudnn_version.h"

namespace lockstep::kernels {

Status CheckCudnnVersion(size_t version) {
  if (version != 91000 && version != 91001) return OkStatus();
  return BadInput("cuDNN 9.10.", version % 100,
                  " has known faults in attention, for which NVIDIA's own libraries refuse it; "
                  "put cuDNN 9.10.2 or later on LD_LIBRARY_PATH, or set run.device=cpu");
}

#if !LOCKSTEP_WITH_CUDA
Status CheckCudnn() { return OkStatus(); }
#endif

}  // namespace lockstep::kernels
