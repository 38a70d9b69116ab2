#include "cli/versions.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <nccl.h>

#include "core/text.h"

namespace lockstep {
namespace {

std::string OfCuda(int number) {
  return number == 0 ? "none" : Cat(number / 1000, ".", number % 1000 / 10);
}

std::string OfLibrary(size_t number) {
  return Cat(number / 10000, ".", number % 10000 / 100, ".", number % 100);
}

}  // namespace

std::string CudaVersions() {
  int driver = 0;
  int nccl = 0;
  cudaDriverGetVersion(&driver);
  ncclGetVersion(&nccl);
  return Cat("CUDA ", OfCuda(CUDART_VERSION), ", driver ", OfCuda(driver), ", cuBLAS ",
             OfLibrary(cublasLtGetVersion()), ", cuDNN ", OfLibrary(cudnnGetVersion()), ", NCCL ",
             OfLibrary(nccl));
}

}  // namespace lockstep
