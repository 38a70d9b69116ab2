#pragma once

#include <cuda_runtime_api.h>

#include "core/check.h"
#include "core/device/device.h"

#define LS_CUDA(call)                                                    \
  do {                                                                   \
    const cudaError_t ls_error = (call);                                 \
    if (ls_error != cudaSuccess)                                         \
      ::lockstep::Die(__FILE__, __LINE__, cudaGetErrorString(ls_error)); \
  } while (false)

namespace lockstep::cuda {

// The handle under a stream of a GPU.
cudaStream_t Native(Stream& stream);

// An attribute of the GPU that this thread uses.
int Attribute(cudaDeviceAttr attribute);

// The SMs that a persistent kernel on this stream may take.
int UsableSms(Stream& stream);

}  // namespace lockstep::cuda
