#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/mma_grouped.h"

namespace lockstep::kernels {

void MatmulActivation::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

void MatmulActivationBackward::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

template <class Activation>
void AdaptedMatmulThen<Activation>::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) this->RunUnfused(stream);
}
template void AdaptedMatmulThen<ActivationForward>::OnCuda(Stream&) const;
template void AdaptedMatmulThen<ActivationBackward>::OnCuda(Stream&) const;

void MatmulCrossEntropy::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

void MatmulLatentKeys::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

void Gram::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

void GroupedMatmul::OnCuda(Stream& stream) const {
  if (hopper::RunIfChosen(*this, stream)) return;
  Choose(stream.target()).backend == Backend::kPlain ? OneByOne(stream) : RunOnMma(stream, *this);
}

void BlockMatmul::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) Emulate(stream);
}

template <class Activation, class Gemm>
void ActivatedMatmul<Activation, Gemm>::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

template void ActivatedMatmul<ExpertActivation>::OnCuda(Stream&) const;
template void ActivatedMatmul<ExpertActivationBackward>::OnCuda(Stream&) const;
template void ActivatedMatmul<ClampedActivation>::OnCuda(Stream&) const;
template void ActivatedMatmul<ClampedActivationBackward>::OnCuda(Stream&) const;
template void ActivatedMatmul<ExpertActivation, BlockMatmul>::OnCuda(Stream&) const;
template void ActivatedMatmul<ExpertActivationBackward, BlockMatmul>::OnCuda(Stream&) const;
template void ActivatedMatmul<ClampedActivation, BlockMatmul>::OnCuda(Stream&) const;
template void ActivatedMatmul<ClampedActivationBackward, BlockMatmul>::OnCuda(Stream&) const;

}  // namespace lockstep::kernels
