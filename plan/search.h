#pragma once

#include <vector>

#include "plan/plan.h"

namespace lockstep {

// Plans that fit, fastest first, for the same training at other layouts. Thousands are estimated,
// and the most promising are planned in full. A global batch of 0 is a micro-batch for each rank.
StatusOr<std::vector<Plan>> SearchLayouts(const Settings& settings, const Model& model,
                                          const Hardware& hardware, const ClusterSpec& spec);

// For plan.cluster and plan.gpus, at the layout that the settings give or that parallel.auto finds.
StatusOr<Plan> PlanOf(const Settings& settings, Detail detail = Detail::kExact);

// The key=value words that give `asked` the plan's layout.
std::vector<std::string> OverridesOf(const Plan& plan, const Settings& asked);

}  // namespace lockstep
