#include "kernels/address_answers.h"
#include "kernels/attention_sink.h"
#include "kernels/cuda/team.cuh"
#include "kernels/gram.h"
#include "kernels/momentum.h"
#include "kernels/route.h"
#include "kernels/tally.h"

// Launches the kernels that are written once for both devices, as kernels/team.h describes.
namespace lockstep::kernels {

void NarrowAdamW::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void Nesterov::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void SquaresOfParts::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }
void Normalize::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void ScaleAndShift::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void Descend::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

void Route::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void RouteBackward::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void QueueChoices::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void TallyQueues::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }
void DropChoices::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void CountChoices::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }
void AddressAnswers::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void Rebalance::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }

void AttentionSink::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

void AttentionSinkBackward::OnCuda(Stream& stream) const {
  const PartialSums sums = InScratch(stream);
  LaunchTasks<Warp>(stream, sums);
  ColumnSum{sums.parts, dsinks}.OnCuda(stream);
}

}  // namespace lockstep::kernels
