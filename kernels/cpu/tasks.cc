#include "kernels/address_answers.h"
#include "kernels/attention_sink.h"
#include "kernels/cpu/loops.h"
#include "kernels/gram.h"
#include "kernels/momentum.h"
#include "kernels/route.h"
#include "kernels/tally.h"

// Launches the kernels that are written once for both devices, as kernels/team.h describes.
namespace lockstep::kernels {

void NarrowAdamW::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void Nesterov::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void SquaresOfParts::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void Normalize::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void ScaleAndShift::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void Descend::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

void Route::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void RouteBackward::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void QueueChoices::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void TallyQueues::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void DropChoices::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void CountChoices::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void AddressAnswers::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }
void Rebalance::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

void AttentionSink::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

void AttentionSinkBackward::OnCpu(Stream& stream) const {
  const PartialSums sums = InScratch(stream);
  RunTasks(sums);
  ColumnSum{sums.parts, dsinks}.OnCpu(stream);
}

}  // namespace lockstep::kernels
