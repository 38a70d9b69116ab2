#include "train/history/inherit.h"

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
  if (!candidates->own) return words;
  for (const char* key : {"model.init", "model.init_stddev", "checkpoint.keep",
                          "checkpoint.milestone", "checkpoint.from", "checkpoint.with_optimizer"}) {
    if (!settings.Gives(key)) inherit(key);
  }
  return words;
}

Outset OutsetOf(const Settings& settings) {
  const Candidates candidates = FindCandidates(settings).value_or(Candidates());
  if (!candidates.own && !settings.checkpoint.with_optimizer) return {};
  const auto first = FirstReadable(candidates);
  return first ? Outset{first->second.progress.step, first->second.progress.tokens} : Outset();
}

StatusOr<Settings> SettingsOfNextLaunch(Settings asked) {
  asked.run.outset = OutsetOf(asked);
  asked = InPhaseOfLaunch(asked);
  return WithOverrides(asked, InheritedSettings(asked));
}

}  // namespace lockstep
