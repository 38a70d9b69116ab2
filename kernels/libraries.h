#pragma once

#include <string>

// In words, what decides the kernels' bits beside this program's own code.
namespace lockstep::kernels {

std::string CpuLibraries();
// Only a build with CUDA has it.
std::string CudaLibraries();

// The processor, and the instructions that kernels use of it.
std::string CpuKind();

}  // namespace lockstep::kernels
