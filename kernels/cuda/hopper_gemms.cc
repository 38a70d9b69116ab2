#include "kernels/cuda/hopper/hopper.h"

namespace lockstep::kernels {

void MatmulActivation::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

void MatmulActivationBackward::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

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
  if (!hopper::RunIfChosen(*this, stream)) OneByOne(stream);
}

template <class Activation>
void ActivatedMatmul<Activation>::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

template void ActivatedMatmul<ExpertActivation>::OnCuda(Stream&) const;
template void ActivatedMatmul<ExpertActivationBackward>::OnCuda(Stream&) const;
template void ActivatedMatmul<ClampedActivation>::OnCuda(Stream&) const;
template void ActivatedMatmul<ClampedActivationBackward>::OnCuda(Stream&) const;

}  // namespace lockstep::kernels
