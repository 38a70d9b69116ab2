#include "core/device/gpu_support.h"

#include "core/device/cpu/host.h"
#include "core/device/cuda/runtime.h"

namespace lockstep {
namespace {

std::string Release(int version) { return Cat(version / 1000, ".", version % 1000 / 10); }

}  // namespace

Status CheckDriver() {
  int gpus = 0;
  const cudaError_t error = cudaGetDeviceCount(&gpus);
  if (error == cudaSuccess || error == cudaErrorNoDevice || error == cudaErrorStubLibrary)
    return OkStatus();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  // CUDA gives one error for a driver that is too old and for none, whose version is 0.
  if (error == cudaErrorInsufficientDriver && driver == 0) return OkStatus();
  return BadInput("CUDA cannot start on ", cpu::HostName(), ": ", cudaGetErrorString(error), " (",
                  cudaGetErrorName(error), "). The driver is for CUDA ", Release(driver),
                  ", and this lockstep was built with ", Release(CUDART_VERSION), "; ",
                  error == cudaErrorInsufficientDriver
                      ? "update the driver or build with an older toolkit"
                      : "see what nvidia-smi says",
                  ", or set run.device=cpu");
}

}  // namespace lockstep
