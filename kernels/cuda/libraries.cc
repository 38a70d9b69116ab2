#include "kernels/libraries.h"

#include <cublasLt.h>
#include <cudnn.h>

#include "core/text.h"

namespace lockstep::kernels {

std::string CudaLibraries() {
  return Cat("cuBLAS ", cublasLtGetVersion(), ", cuDNN ", cudnnGetVersion());
}

}  // namespace lockstep::kernels
