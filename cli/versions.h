#pragma once

#include <string>

namespace lockstep {

// The versions of NVIDIA's libraries and driver. Only a build with CUDA has it.
std::string CudaVersions();

}  // namespace lockstep
