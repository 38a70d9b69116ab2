#include "kernels/rowwise.h"

#include "kernels/clamped_experts.h"
#include "kernels/cpu/loops.h"
#include "kernels/latent_keys.h"
#include "kernels/split_norm.h"

namespace lockstep::kernels {

void Scale::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void SoftCap::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void SigmoidGate::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void RowDot::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void SplitNorm::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void LatentKeys::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void LatentKeysBackward::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ClampedActivation::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void GroupedColumnSum::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ScatterWeights::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void GatherWeightGradients::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

}  // namespace lockstep::kernels
