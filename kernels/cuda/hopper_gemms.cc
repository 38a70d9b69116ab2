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

void GroupedMatmul::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) OneByOne(stream);
}

template <>
void ActivatedMatmul<ExpertActivation>::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

template <>
void ActivatedMatmul<ExpertActivationBackward>::OnCuda(Stream& stream) const {
  if (!hopper::RunIfChosen(*this, stream)) RunUnfused(stream);
}

}  // namespace lockstep::kernels
