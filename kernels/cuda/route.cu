#include "kernels/route.h"

#include "kernels/cuda/team.cuh"
#include "kernels/tally.h"

namespace lockstep::kernels {

void Route::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void RouteBackward::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void QueueChoices::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void TallyQueues::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }
void DropChoices::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }
void CountChoices::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }
void Rebalance::OnCuda(Stream& stream) const { LaunchTasks<Block>(stream, *this); }

}  // namespace lockstep::kernels
