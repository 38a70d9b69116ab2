#include "kernels/grouped_matmul.h"

#include "core/cuda/runtime.h"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/pack.cuh"

namespace lockstep::kernels {
namespace {

// `others` are the tensors of `kernel` beside those of its product.
template <class K>
bool TryHopper(const K& kernel, const GroupedMatmul& product, std::initializer_list<Tensor> others,
               Stream& stream) {
  const bool suits = LOCKSTEP_WITH_CUTLASS &&
                     cuda::Attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
                     product.a.dtype == DType::kBf16 &&
                     AllWide({product.a, product.b, product.c}) && AllWide(others);
  if constexpr (LOCKSTEP_WITH_CUTLASS) {
    if (suits) hopper::Run(kernel, stream);
  }
  return suits;
}

}  // namespace

void GroupedMatmul::OnCuda(Stream& stream) const {
  if (!TryHopper(*this, *this, {}, stream)) OneByOne(stream);
}

template <>
void ActivatedMatmul<ExpertActivation>::OnCuda(Stream& stream) const {
  if (!TryHopper(*this, product, {activation.y}, stream)) OneAfterTheOther(stream);
}

template <>
void ActivatedMatmul<ExpertActivationBackward>::OnCuda(Stream& stream) const {
  if (!TryHopper(*this, product, {activation.halves, activation.dhalves}, stream))
    OneAfterTheOther(stream);
}

}  // namespace lockstep::kernels
