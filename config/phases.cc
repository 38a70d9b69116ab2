#include "config/phases.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "config/read_settings.h"
#include "core/check.h"

namespace lockstep {
namespace {

constexpr size_t kMaxRampStages = 16;

// The words were read from these keys, so they read again.
Settings With(const Settings& settings, const std::vector<std::string>& words) {
  StatusOr<Settings> changed = WithOverrides(settings, words);
  LS_CHECK(changed.ok());
  return *std::move(changed);
}

// As at a resume, a global batch of 0 is the run's own.
Settings Entering(const Settings& before, const RecipePhase& phase) {
  Settings settings = With(before, phase.words);
  if (settings.data.global_batch == 0) settings.data.global_batch = before.data.global_batch;
  return settings;
}

int64_t LastStepOf(const Settings& s) {
  return s.run.tokens ? s.data.StepReaching(*s.run.tokens, s.run.outset) : s.run.steps;
}

}  // namespace

Settings InPhaseOf(const Settings& recipe, int64_t step) {
  Settings settings = recipe;
  for (const RecipePhase& phase : recipe.phases) {
    if (phase.from_step <= step) settings = Entering(settings, phase);
  }
  if (!recipe.phases.empty()) settings.before_phases = Differences(settings, recipe);
  return settings;
}

Settings InPhaseOfLaunch(const Settings& recipe) {
  const RunSettings& run = recipe.run;
  const bool done = run.tokens ? run.outset.tokens >= *run.tokens : run.outset.step >= run.steps;
  const bool stopped = run.stop_after > 0 && run.outset.step >= run.stop_after;
  return InPhaseOf(recipe, run.outset.step + (done || stopped ? 0 : 1));
}

Settings BeforePhases(const Settings& settings) { return With(settings, settings.before_phases); }

int64_t EndOfPhase(const Settings& settings, int64_t step) {
  const auto next = std::ranges::upper_bound(settings.phases, step, {}, &RecipePhase::from_step);
  return next == settings.phases.end() ? INT64_MAX : next->from_step - 1;
}

double Stretch::tokens() const {
  const DataSettings& data = settings.data;
  return static_cast<double>(data.SequencesUpTo(last) - data.SequencesUpTo(first() - 1)) *
         static_cast<double>(data.seq_len);
}

Status Stretch::Within(const Status& status) const {
  const bool starts = std::ranges::count(settings.phases, first(), &RecipePhase::from_step) > 0;
  return starts ? lockstep::Within(Cat("the phase from step ", first()), status) : status;
}

StatusOr<std::vector<Stretch>> StretchesOf(const Settings& settings) {
  std::vector<Stretch> stretches = {{.settings = settings}};
  for (;;) {
    Stretch& now = stretches.back();
    LS_TRY(now.Within(CheckRamp(now.settings.data, 1)));
    const int64_t end = EndOfPhase(settings, now.first());
    const int64_t last = LastStepOf(now.settings);
    now.last = std::clamp(last, now.first() - 1, end);
    if (last <= end) return stretches;
    Settings next = Entering(now.settings,
                             *std::ranges::find(settings.phases, end + 1, &RecipePhase::from_step));
    next.run.outset = {end, now.settings.run.outset.tokens + std::llround(now.tokens())};
    stretches.push_back({.settings = std::move(next)});
  }
}

Status CheckEachLaterPhase(Settings settings, int64_t global_batch,
                           const std::function<Status(const Settings&)>& check) {
  settings.data.global_batch = global_batch;
  LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(settings));
  for (const Stretch& stretch : std::span(stretches).subspan(1))
    LS_TRY(stretch.Within(check(stretch.settings)));
  return OkStatus();
}

double TokensBetween(Settings settings, int64_t step, int64_t last) {
  const auto entered = std::ranges::find(settings.phases, step + 1, &RecipePhase::from_step);
  if (entered != settings.phases.end()) settings = Entering(settings, *entered);
  settings.run = {.steps = last, .outset = {step}};
  double tokens = 0;
  for (const Stretch& stretch : StretchesOf(settings).value_or(std::vector<Stretch>()))
    tokens += stretch.tokens();
  return tokens;
}

Status CheckRamp(const DataSettings& data, int64_t round) {
  if (data.ramp.size() != data.ramp_until.size() || data.ramp.size() > kMaxRampStages ||
      std::ranges::adjacent_find(data.ramp_until, std::greater_equal()) != data.ramp_until.end()) {
    return BadInput(
        "data.ramp_until must have a step for each batch of data.ramp, in rising order, and at "
        "most ",
        kMaxRampStages);
  }
  for (const int64_t batch : data.ramp) {
    if (data.global_batch == 0)
      return BadInput("data.ramp needs data.global_batch, the size that it rises to");
    if (batch > data.global_batch)
      return BadInput("data.ramp has ", batch,
                      ", which is more than data.global_batch=", data.global_batch);
    if (batch % round != 0)
      return BadInput("data.ramp has ", batch,
                      ", which is not a multiple of data.micro_batch x data ranks (", round, ")");
  }
  return OkStatus();
}

}  // namespace lockstep
