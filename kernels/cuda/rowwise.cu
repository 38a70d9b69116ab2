#include "kernels/rowwise.h"

#include "kernels/clamped_experts.h"
#include "kernels/cuda/team.cuh"
#include "kernels/latent_keys.h"
#include "kernels/split_norm.h"

namespace lockstep::kernels {

void Scale::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void SoftCap::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void SigmoidGate::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void RowDot::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void SplitNorm::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void LatentKeys::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void LatentKeysBackward::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ClampedActivation::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void GroupedColumnSum::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ScatterWeights::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void GatherWeightGradients::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

}  // namespace lockstep::kernels
