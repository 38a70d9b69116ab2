#pragma once

#include <array>

#include "config/settings.h"
#include "core/device/target.h"
#include "core/status.h"
#include "graph/outline.h"

namespace lockstep {

// The keys that change only how a step rounds. Under run.reproducible, no others do.
inline constexpr std::array kRoundingKeys = {
    "data.micro_batch",      "parallel.tensor",   "parallel.sequence", "parallel.context",
    "parallel.context_mode", "memory.loss_chunk", "run.precision",     "run.fp8_scaling"};

// Refuses what would break the promise of run.reproducible, if that is set.
Status CheckReproducible(const Settings& settings, const Outline& model, const Target& target);

}  // namespace lockstep
