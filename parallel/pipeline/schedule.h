#pragma once

#include <functional>
#include <vector>

#include "config/enums.h"
#include "graph/instruction.h"

// The model is cut into chunks, and chunk c lives on stage c mod stages.
namespace lockstep {

// The blocks of each chunk that make the stages' costs most even. The head costs `head` blocks.
std::vector<int64_t> BalanceBlocks(int64_t blocks, double head, int stages, int chunks_of_a_stage);

// One chunk's work on one micro-batch. Only zero-bubble has passes of kWeightGradient; in the other
// schedules, kInputGradient stands for the whole backward pass.
struct Pass {
  Phase phase = Phase::kForward;
  int chunk = 0;
  int micro_batch = 0;
  int64_t start = 0;  // on the timeline
  int64_t end = 0;
};

struct PipelineShape {
  PipelineSchedule schedule = PipelineSchedule::k1F1B;
  int stages = 1;
  int chunks = 1;  // of all stages
  int micro_batches = 1;
  bool training = true;
};

// Each stage's passes, in order.
using Schedule = std::vector<std::vector<Pass>>;

Schedule MakeSchedule(const PipelineShape& shape);

// Starts each pass as soon as its stage is free and its input exists. Durations must be positive.
void PlaceOnTimeline(const std::function<int64_t(const Pass&)>& duration, Schedule& schedule);

}  // namespace lockstep
