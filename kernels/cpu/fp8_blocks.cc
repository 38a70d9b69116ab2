#include "kernels/block_matmul.h"
#include "kernels/cpu/loops.h"
#include "kernels/fp8_weights.h"

namespace lockstep::kernels {

void CastBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void PackRows::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CastWeightBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void AmaxOfShares::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void WidenBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

}  // namespace lockstep::kernels
