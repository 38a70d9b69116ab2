#pragma once

#include <string>

namespace lockstep {

// The versions of the loaded libraries, and of the host's kernel and driver.
std::string Versions();

std::string CudaVersions();  // only in a build with CUDA

}  // namespace lockstep
