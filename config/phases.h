#pragma once

#include <functional>
#include <vector>

#include "config/settings.h"
#include "core/status.h"

// A recipe's phases. Each replaces keys of the one before, as a user would at a resume.
namespace lockstep {

// The recipe with all phases up to `step` applied.
Settings InPhaseOf(const Settings& recipe, int64_t step);
// The recipe for a launch from its run.outset: in the phase of the next step, or of the last if
// none is left.
Settings InPhaseOfLaunch(const Settings& recipe);
// Takes the phases' values out again.
Settings BeforePhases(const Settings& settings);

// The last step of the phase that `step` is in; INT64_MAX in the last phase.
int64_t EndOfPhase(const Settings& settings, int64_t step);

// Steps with one set of settings, whose run.outset is where they start.
struct Stretch {
  int64_t first() const { return settings.run.outset.step + 1; }
  double tokens() const;
  // Names the phase in an error, unless it is the recipe's first.
  Status Within(const Status& status) const;

  int64_t last = 0;
  Settings settings;
};

// The stretches from run.outset to the run's end, which run.tokens may give. There is at least one,
// if only of no steps. The settings must be in the phase of the launch, with a global batch.
StatusOr<std::vector<Stretch>> StretchesOf(const Settings& settings);

// Gives `check` the settings of each phase that the run has yet to enter, and names the first that
// it refuses. `global_batch` is that of the present phase, as resolved.
Status CheckEachLaterPhase(Settings settings, int64_t global_batch,
                           const std::function<Status(const Settings&)>& check);

// The tokens after `step` up to `last`, for settings that StretchesOf accepts and that hold at
// `step`.
double TokensBetween(Settings settings, int64_t step, int64_t last);

// `round` is a micro-batch for each data rank.
Status CheckRamp(const DataSettings& data, int64_t round);

}  // namespace lockstep
