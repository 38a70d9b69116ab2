#include "kernels/compression.h"
#include "kernels/cpu/loops.h"
#include "kernels/eigenvectors.h"
#include "kernels/fp8_moments.h"
#include "kernels/matrix_blocks.h"
#include "kernels/matrix_update.h"
#include "kernels/qk_clip.h"

// Launches the optimizers' kernels that are written once for both devices.
namespace lockstep::kernels {

void SortByKeys::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void FixSigns::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ScaleByEigenvalues::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CopyBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ClipGradient::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CountUpdate::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void AdamDirection::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void NormRatio::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ScaleColumns::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void LimitNormGrowth::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void DrawProjection::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

void Fp8AdamW::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void Fp8Nesterov::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void LargestLogits::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ClipHeads::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

void DrawEmptyRows::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void GramSchmidt::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CosineBasis::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void TransposeBlocks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void TakeLargest::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void MergePicks::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

}  // namespace lockstep::kernels
