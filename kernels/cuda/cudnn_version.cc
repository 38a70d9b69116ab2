#include "kernels/cudnn_version.h"

#include <cudnn.h>

namespace lockstep::kernels {

Status CheckCudnn() { return CheckCudnnVersion(cudnnGetVersion()); }

}  // namespace lockstep::kernels
