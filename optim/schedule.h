#pragma once

#include "config/settings.h"

namespace lockstep {

// Where the learning rate stood when a run's schedule or length last changed. The new schedule goes
// on from there: its warm-up or decay takes the steps that are left.
struct ScheduleAnchor {
  int64_t step = 0;
  double rate = 0;    // over the peak
  double height = 1;  // what is left of the decay: 1 at the peak, and 0 at the final rate
};

// For `step` of `steps`, counting from 1.
double LearningRate(const OptimizerSettings& optimizer, int64_t step, int64_t steps,
                    const ScheduleAnchor& anchor = {});

// Where that schedule stands at `step`.
ScheduleAnchor AnchorAt(const OptimizerSettings& optimizer, int64_t step, int64_t steps,
                        const ScheduleAnchor& anchor);

}  // namespace lockstep
