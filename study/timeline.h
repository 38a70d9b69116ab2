#pragma once

#include <string>
#include <vector>

#include "core/json.h"
#include "plan/plan.h"

namespace lockstep {

using Shares = std::vector<std::pair<std::string, double>>;

// What each stage computes through one step.
struct Timeline {
  struct Pass {
    Phase phase = Phase::kUpdate;
    int micro_batch = -1;
    double start = 0;
    double end = 0;
  };

  // Reads the trace that run.profile left in `dir`. `setup` is that of the run's metrics.
  static StatusOr<Timeline> Measured(const std::string& dir, const Json& setup);
  // The plan must have its spans.
  static Timeline Simulated(const Plan& plan);

  std::vector<std::vector<Pass>> stages;
  Shares seconds;  // of the step, by cause
  bool simulated = false;
};

}  // namespace lockstep
