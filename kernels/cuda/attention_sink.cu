#include "kernels/attention_sink.h"

#include "kernels/cuda/team.cuh"

namespace lockstep::kernels {

void AttentionSink::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

void AttentionSinkBackward::OnCuda(Stream& stream) const {
  const PartialSums sums = InScratch(stream);
  LaunchTasks<Warp>(stream, sums);
  ColumnSum{sums.parts, dsinks}.OnCuda(stream);
}

}  // namespace lockstep::kernels
