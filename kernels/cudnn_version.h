#pragma once

#include <cstddef>

#include "core/status.h"

namespace lockstep::kernels {

// Refuses the releases whose attention has known faults. The version is as cudnnGetVersion gives
// it: 91002 for 9.10.2.
Status CheckCudnnVersion(size_t version);

// Checks the cuDNN that this process has loaded, if any.
Status CheckCudnn();

}  // namespace lockstep::kernels
