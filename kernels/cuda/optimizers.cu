#include "kernels/compression.h"
#include "kernels/cuda/team.cuh"
#include "kernels/eigenvectors.h"
#include "kernels/fp8_moments.h"
#include "kernels/matrix_blocks.h"
#include "kernels/matrix_update.h"
#include "kernels/qk_clip.h"

// Launches the optimizers' kernels that are written once for both devices.
namespace lockstep::kernels {

void SortByKeys::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void FixSigns::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ScaleByEigenvalues::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void CopyBlocks::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ClipGradient::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void CountUpdate::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void AdamDirection::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void NormRatio::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ScaleColumns::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void LimitNormGrowth::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void DrawProjection::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

void Fp8AdamW::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void Fp8Nesterov::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void LargestLogits::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ClipHeads::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

void DrawEmptyRows::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void GramSchmidt::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }
void CosineBasis::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void TransposeBlocks::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void TakeLargest::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void MergePicks::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

}  // namespace lockstep::kernels
