#include "kernels/rowwise.h"

#include "kernels/cuda/team.cuh"
#include "kernels/fill_drawn.h"
#include "kernels/split_norm.h"

namespace lockstep::kernels {

void SigmoidGate::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void FillDrawn::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void RowDot::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void SplitNorm::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

}  // namespace lockstep::kernels
