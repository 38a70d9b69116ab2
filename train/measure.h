#pragma once

#include <string>

#include "dist/world.h"
#include "plan/plan.h"

namespace lockstep {

// One stage's step with no others to wait for, so with no bubble.
struct StageTimes {
  double simulated_s = 0;
  double measured_s = 0;
  std::string trace;  // if asked for: a simulated and a measured step, for Perfetto
};

// Runs the Program of the stage on `device`, with random weights and tokens and even routing. Each
// collective is a stand-in that holds the time that the simulator gives it. `alone` has one rank.
StatusOr<StageTimes> MeasureStage(const Plan& plan, int stage, bool traced, Device& device,
                                  const World& alone);

}  // namespace lockstep
