#include "train/history/inherit.h"

#include <algorithm>

#include "config/phases.h"
#include "config/read_settings.h"
#include "train/history/past.h"

namespace lockstep {
namespace {

// The latest of those up to step `until`.
StatusOr<Settings> EarlierSettings(const Candidates& candidates, int64_t until) {
  if (candidates.own && candidates.recorded) return candidates.recorded->SettingsOf(until);
  const auto first = FirstReadable(candidates);
  if (!first) return Failure("no checkpoint can be read");
  return ParseSavedSettings(first->second, first->first);
}

}  // namespace

std::vector<std::string> InheritedSettings(const Settings& settings) {
  const StatusOr<Candidates> candidates = FindCandidates(settings);
  if (!candidates.ok() || (!candidates->own && !settings.checkpoint.with_optimizer)) return {};
  // A run that has lost a checkpoint may be back in a phase before its latest.
  const int64_t step = settings.run.outset.step;
  const StatusOr<Settings> earlier =
      EarlierSettings(*candidates, step > 0 ? EndOfPhase(settings, step + 1) : INT64_MAX);
  if (!earlier.ok()) return {};
  std::vector<std::string> words;
  const auto inherit = [&](const char* key) {
    words.push_back(Cat(key, "=", ValueOf(*earlier, key)));
  };
  if (settings.data.global_batch == 0) inherit("data.global_batch");
  if (!settings.Gives("run.seed")) inherit("run.seed");
  if (!settings.Gives("model.mup_base_hidden")) inherit("model.mup_base_hidden");
  if (!settings.Gives("run.reproducible") && earlier->run.reproducible) inherit("run.reproducible");
  if (!candidates->own) return words;
  for (const char* key : {"model.init", "model.init_stddev", "checkpoint.keep",
                          "checkpoint.milestone", "checkpoint.from", "checkpoint.with_optimizer"}) {
    if (!settings.Gives(key)) inherit(key);
  }
  return words;
}

Manifest ManifestOfOutset(const Settings& settings) {
  const Candidates candidates = FindCandidates(settings).value_or(Candidates());
  if (!candidates.own && !settings.checkpoint.with_optimizer) return {};
  auto first = FirstReadable(candidates);
  return first ? std::move(first->second) : Manifest();
}

Outset OutsetOf(const Settings& settings) {
  const Progress progress = ManifestOfOutset(settings).progress;
  return {progress.step, progress.tokens};
}

std::map<int64_t, std::vector<ParameterGroup>> EarlierGroups(const std::string& history_json) {
  const RunHistory history = RunHistory::Parse(history_json, "").value_or(RunHistory());
  std::vector<int64_t> last_steps = {history.now.step};
  for (const Stage& stage : history.stages) {
    if (stage.settings.contains("optimizer.groups")) last_steps.push_back(stage.step);
  }
  std::map<int64_t, std::vector<ParameterGroup>> earlier;
  for (const int64_t step : last_steps) {
    const Settings then = history.SettingsOf(step).value_or(Settings());
    if (std::ranges::any_of(then.optimizer.groups, &ParameterGroup::frozen))
      earlier[step] = then.optimizer.groups;
  }
  return earlier;
}

StatusOr<Settings> SettingsOfNextLaunch(Settings asked) {
  asked.run.outset = OutsetOf(asked);
  asked = InPhaseOfLaunch(asked);
  return WithOverrides(asked, InheritedSettings(asked));
}

}  // namespace lockstep
