#include "kernels/fp8_blocks.h"

#include "kernels/cpu/loops.h"
#include "kernels/fp8_weights.h"

namespace lockstep::kernels {

void CastBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void PackRows::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CastWeightBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

}  // namespace lockstep::kernels
