#pragma once

#include "compiler/job.h"
#include "plan/cluster_spec.h"

namespace lockstep {

// A job of the same tensor, context and expert split, for a sample of the model's blocks: one
// micro-batch on as few ranks as it takes, with no pipeline and no ZeRO.
Job SampleJob(Settings settings, const Model& sample, Hardware hardware);

// Whether ChooseOverlap has anything to decide.
bool HasOverlapChoice(const Job& job);

// Decides what parallel.overlap_passes and parallel.tensor_pieces leave open, by simulating two of
// the model's blocks each way. Interleaved passes take more memory, so they need `room`.
void ChooseOverlap(const ClusterSpec& spec, bool room, Job& job);

}  // namespace lockstep
