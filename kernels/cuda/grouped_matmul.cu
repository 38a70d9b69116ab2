#include "kernels/grouped_matmul.h"

#include "core/cuda/runtime.h"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/pack.cuh"

namespace lockstep::kernels {

void GroupedMatmul::OnCuda(Stream& stream) const {
  if constexpr (LOCKSTEP_WITH_CUTLASS) {
    if (cuda::Attribute(cudaDevAttrComputeCapabilityMajor) == 9 && a.dtype == DType::kBf16 &&
        AllWide({a, b, c})) {
      return hopper::Run(*this, stream);
    }
  }
  OneByOne(stream);
}

}  // namespace lockstep::kernels
