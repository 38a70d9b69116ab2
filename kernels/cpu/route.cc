#include "kernels/route.h"

#include "kernels/cpu/loops.h"
#include "kernels/tally.h"

namespace lockstep::kernels {

void Route::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void RouteBackward::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void QueueChoices::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void TallyQueues::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void DropChoices::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CountChoices::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void Rebalance::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

}  // namespace lockstep::kernels
