#include "train/history/inherit.h"

#include "config/schema.h"
#include "train/history/past.h"

namespace lockstep {
namespace {

StatusOr<Settings> EarlierSettings(const Candidates& candidates) {
  if (candidates.own && candidates.recorded) return candidates.recorded->SettingsOf();
  const auto first = FirstReadable(candidates);
  if (!first) return Failure("no checkpoint can be read");
  return ParseSavedSettings(first->second, first->first);
}

}  // namespace

std::vector<std::string> InheritedSettings(const Settings& settings) {
  const StatusOr<Candidates> candidates = FindCandidates(settings);
  if (!candidates.ok() || (!candidates->own && !settings.checkpoint.with_optimizer)) return {};
  const StatusOr<Settings> earlier = EarlierSettings(*candidates);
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

}  // namespace lockstep
