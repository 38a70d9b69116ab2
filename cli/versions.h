#pragma once

#include <string>

namespace lockstep {

// Of the libraries that this process has loaded, and of its host's kernel and driver.
std::string Versions();

std::string CudaVersions();  // only in a build with CUDA

}  // namespace lockstep
