#include "kernels/rowwise.h"

#include "kernels/cpu/loops.h"
#include "kernels/split_norm.h"

namespace lockstep::kernels {

void SigmoidGate::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void RowDot::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void SplitNorm::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

}  // namespace lockstep::kernels
