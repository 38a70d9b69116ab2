#pragma once

#include <functional>
#include <vector>

#include "config/enums.h"
#include "graph/instruction.h"
#include "parallel/pipeline/stage_map.h"

namespace lockstep {

// One chunk's work on one micro-batch. A schedule that has no steps of kWeightGradient does the
// whole backward pass in kInputGradient.
struct PipelineStep {
  Phase phase = Phase::kForward;
  int chunk = 0;
  int micro_batch = 0;
  int64_t start = 0;  // on the timeline
  int64_t end = 0;
};

// Where the chunks live, and what each stage does in which order. The transfers follow from that.
struct Schedule {
  StageMap map;
  std::vector<std::vector<PipelineStep>> steps;  // by stage
  bool defers_weight_gradients = false;
};

// Without `training`, the steps are those of the forward pass.
Schedule MakeSchedule(PipelineSchedule kind, const StageMap& map, int micro_batches, bool training);

// Starts each step as soon as its stage is free and its input exists. Durations must be positive.
void PlaceOnTimeline(const std::function<int64_t(const PipelineStep&)>& duration,
                     Schedule& schedule);

}  // namespace lockstep
