#pragma once

#include <vector>

#include "parallel/pipeline/schedule.h"

// Schedules for StageMap::V, in which a micro-batch goes down the stages and comes back up.
namespace lockstep {

// ZB-V (Qi et al., "Pipeline Parallelism with Controllable Memory", 2024).
std::vector<PipelineStep> ZbvSteps(int stage, int stages, int micro_batches);

// DualPipe (DeepSeek-V3, 2024), cut in half as Qi et al. showed.
std::vector<PipelineStep> DualPipeVSteps(int stage, int stages, int micro_batches);

}  // namespace lockstep
