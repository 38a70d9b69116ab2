#include "study/cooldowns.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "config/read_settings.h"
#include "optim/schedule.h"

namespace lockstep {
namespace {

constexpr std::array kCooldownKeys = {"run.steps",
                                      "run.tokens",
                                      "optimizer.final_lr_ratio",
                                      "optimizer.decay_fraction",
                                      "optimizer.decay_steps",
                                      "optimizer.decay_shape"};
// Prefixes of keys' names.
constexpr std::array kScheduleKeys = {"optimizer.schedule", "optimizer.warmup_steps",
                                      "optimizer.final_lr_ratio", "optimizer.decay_"};

Status CheckPhasesKeepSchedule(const std::vector<RecipePhase>& phases) {
  for (const RecipePhase& phase : phases) {
    for (const std::string& word : phase.words) {
      if (std::ranges::any_of(kScheduleKeys,
                              [&](const char* key) { return word.starts_with(key); }))
        return BadInput(
            "the phase from step ", phase.from_step, " sets ", word,
            ", but a trunk and its cooldowns have one schedule; set it for the whole run");
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Settings> CooldownSettings(const Settings& recipe, int64_t steps) {
  const OptimizerSettings& optimizer = recipe.optimizer;
  if (recipe.Gives("optimizer.schedule") && optimizer.schedule == RateSchedule::kCosine)
    return BadInput(
        "a cosine has no stable steps for cooldowns to share; set optimizer.schedule=wsd");
  if (optimizer.decay_until > 0 || recipe.run.stop_after > 0)
    return BadInput("a cooldown decays until its own last step; set ",
                    optimizer.decay_until > 0 ? "optimizer.decay_until" : "run.stop_after", "=0");
  if (steps <= optimizer.warmup_steps)
    return BadInput("a cooldown to step ", steps,
                    " ends within optimizer.warmup_steps=", optimizer.warmup_steps,
                    "; shorten the warmup, or lengthen the run");
  LS_TRY(CheckPhasesKeepSchedule(recipe.phases));
  return WithOverrides(recipe, {"optimizer.schedule=wsd", Cat("run.steps=", steps)});
}

int64_t LastStableStep(const Settings& cooldown) {
  const auto steps = std::views::iota(int64_t{1}, cooldown.run.steps);
  const auto is_stable = [&](int64_t step) {
    return AnchorAt(cooldown.optimizer, step, cooldown.run.steps, {}).height == 1;
  };
  return std::ranges::partition_point(steps, is_stable) - steps.begin();
}

bool IsOfCooldownAlone(const std::string& word) {
  return std::ranges::count(kCooldownKeys, word.substr(0, word.find('='))) > 0;
}

StatusOr<Settings> SharedWithTrunk(const Settings& cooldown) {
  std::vector<std::string> words;
  words.reserve(kCooldownKeys.size());
  for (const char* key : kCooldownKeys) words.push_back(Cat(key, "=", ValueOf({}, key)));
  return WithOverrides(cooldown, words);
}

// The end of a phase is saved and kept for good, so each save but the last gets a phase that
// changes nothing. run.stop_after saves the last, even with checkpoint.every=0.
StatusOr<Settings> TrunkSettings(Settings shared, const std::vector<int64_t>& saves) {
  std::vector<RecipePhase>& phases = shared.phases;
  for (const int64_t step : std::span(saves).first(saves.size() - 1)) {
    const auto at = std::ranges::lower_bound(phases, step + 1, {}, &RecipePhase::from_step);
    if (at == phases.end() || at->from_step != step + 1) phases.insert(at, {step + 1});
  }
  StatusOr<Settings> trunk = WithOverrides(
      shared, {"phase=" + ValueOf(shared, "phase"), "optimizer.decay_steps=0",
               Cat("run.steps=", saves.back()), Cat("run.stop_after=", saves.back())});
  return Within("too many cooldowns, each of which ends a phase of the trunk", std::move(trunk));
}

}  // namespace lockstep
