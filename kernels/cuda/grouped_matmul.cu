#include "kernels/grouped_matmul.h"

#include "core/cuda/runtime.h"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/pack.cuh"

namespace lockstep::kernels {
namespace {

int Attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  LS_CUDA(cudaGetDevice(&device));
  LS_CUDA(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

}  // namespace

void GroupedMatmul::OnCuda(Stream& stream) const {
  if constexpr (LOCKSTEP_WITH_CUTLASS) {
    if (Attribute(cudaDevAttrComputeCapabilityMajor) == 9 && a.dtype == DType::kBf16 &&
        AllWide({a, b, c})) {
      return hopper::Run(*this, Attribute(cudaDevAttrMultiProcessorCount), stream);
    }
  }
  OneByOne(stream);
}

}  // namespace lockstep::kernels
