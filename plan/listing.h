#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

#include "plan/plan.h"

// Plans and Programs, for people and for scripts.
namespace lockstep {

std::string PlanText(const Plan& plan);
nlohmann::ordered_json PlanJson(const Plan& plan);
// The same for a plan of each phase of a recipe, with their sums.
std::string PhasesText(const std::vector<Plan>& plans);
nlohmann::ordered_json PhasesJson(const std::vector<Plan>& plans);
// The simulated step as a Chrome trace. The plan must have its spans.
std::string PlanTrace(const Plan& plan);

// A table of the plans, with the overrides that turn `asked` into each layout.
std::string SearchText(const std::vector<Plan>& plans, const Settings& asked);

// The layout in words, such as "data 8 x pipeline 4 x tensor 2, ZeRO 1".
std::string LayoutText(const Job& job);

}  // namespace lockstep
