#pragma once

#include <optional>

#include "config/settings.h"
#include "graph/outline.h"

// Layouts that work, for settings that do not.
namespace lockstep {

// For exactly so many ranks. It changes the global batch only as a last resort.
Settings NearestLayout(const Settings& asked, const Outline& model, int ranks);

struct Refit {
  Settings settings;
  int ranks = 0;
};

// For as many of `most_ranks` as can share the same global batch, which must be set. The model is
// split as before if that is possible at all, since it may not fit memory otherwise.
// Under parallel.auto, only the ranks change.
std::optional<Refit> FitToFewerRanks(const Settings& asked, const Outline& model, int most_ranks);

}  // namespace lockstep
