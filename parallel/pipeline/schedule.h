#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "config/enums.h"
#include "parallel/pipeline/stage_map.h"

namespace lockstep {

// One chunk's work on one micro-batch.
struct Pass {
  // The backward pass is whole, or else its weight gradients are deferred.
  enum Kind : uint8_t { kForward, kBackward, kInputGradient, kWeightGradient, kKinds };

  Kind kind = kForward;
  int chunk = 0;
  int micro_batch = 0;
};

// A pass, or a forward pass and a whole backward pass that may be interleaved.
struct PipelineStep {
  Pass pass;
  std::optional<Pass> backward;
  int64_t start = 0;  // on the timeline
  int64_t end = 0;
};

// Where the chunks live, and what each stage does in which order. The transfers follow from that.
struct Schedule {
  StageMap map;
  std::vector<std::vector<PipelineStep>> steps;  // by stage
};

inline bool IsVShaped(PipelineSchedule kind) {
  return kind == PipelineSchedule::kZbv || kind == PipelineSchedule::kDualPipeV;
}
inline bool DefersWeightGradients(PipelineSchedule kind) {
  return kind == PipelineSchedule::kZeroBubble || IsVShaped(kind);
}
// Whether it has a form with steps of two passes.
inline bool CanPairPasses(PipelineSchedule kind) {
  return kind == PipelineSchedule::k1F1B || kind == PipelineSchedule::kInterleaved ||
         kind == PipelineSchedule::kDualPipeV;
}

// `paired` asks 1F1B, interleaved or not, for steps of two passes. DualPipeV always has them.
Schedule TrainingSchedule(PipelineSchedule kind, const StageMap& map, int micro_batches,
                          bool paired);
Schedule ForwardSchedule(const StageMap& map, int micro_batches);

// Starts each step as soon as its stage is free and its inputs exist. Durations must be positive.
void PlaceOnTimeline(const std::function<int64_t(const Pass&)>& duration, Schedule& schedule);

}  // namespace lockstep
