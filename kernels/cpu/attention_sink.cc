#include "kernels/attention_sink.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void AttentionSink::OnCpu(Stream& /*stream*/) const { RunTasks(*this); }

void AttentionSinkBackward::OnCpu(Stream& stream) const {
  const PartialSums sums = InScratch(stream);
  RunTasks(sums);
  ColumnSum{sums.parts, dsinks}.OnCpu(stream);
}

}  // namespace lockstep::kernels
