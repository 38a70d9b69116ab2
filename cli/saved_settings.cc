#include "cli/saved_settings.h"

#include <algorithm>

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_dir.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "model/hf/hf_weights.h"
#include "model/hf/hub_cache.h"
#include "train/history/past.h"

namespace lockstep {
namespace {

StatusOr<Settings> SettingsOfCheckpoint(const std::string& path) {
  LS_ASSIGN(const std::string folder, FindCheckpoint(path));
  LS_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(folder));
  LS_ASSIGN(Settings s, ParseSavedSettings(checkpoint.manifest(), folder));
  s.model.saved_files = std::make_shared<ModelFiles>(checkpoint.manifest().files);
  s.run = {.dir = folder, .seed = s.run.seed};
  s.checkpoint = {.from = folder};
  s.model.distill = {};
  s.parallel = {};
  s.memory = {};
  s.eval = {};
  s.phases = {};
  s.data.micro_batch = 1;
  s.data.DropRamp();
  return s;
}

// OWNER/NAME, unless it is more likely a mistyped path.
bool NamesHubModel(const std::string& word) {
  if (!IsHubName(word) || Exists(word) || word.ends_with(".toml")) return false;
  return !IsFolder(word.substr(0, word.find('/'))) || FindInHubCache(word).ok();
}

bool NamesModel(const std::vector<std::string>& words) {
  return std::ranges::any_of(
      words, [](const std::string& word) { return word.starts_with("model.from="); });
}

}  // namespace

StatusOr<Settings> ReadRunSettings(const std::vector<std::string>& words) {
  LS_ASSIGN(Settings settings, ReadSettings(words));
  const StatusOr<Candidates> candidates = FindCandidates(settings);
  if (!candidates.ok() || !candidates->own || NamesModel(words)) return settings;
  // A checkpoint that cannot be read is named when its weights are wanted.
  if (const auto first = FirstReadable(*candidates))
    settings.model.saved_files = std::make_shared<ModelFiles>(first->second.files);
  return settings;
}

StatusOr<Settings> ReadSavedSettings(const std::vector<std::string>& words) {
  if (words.empty() || !(IsFolderOrIndex(words[0]) || NamesHubModel(words[0]))) {
    LS_ASSIGN(Settings settings, ReadRunSettings(words));
    settings.model.distill = {};  // only training needs the teacher, which may be gone
    return settings;
  }
  const std::string first = ExpandHome(words[0]);
  const std::vector<std::string> overrides(words.begin() + 1, words.end());
  // A model's folder is no run, so no run's checkpoint is taken for its weights.
  Settings settings = {.run = {.dir = ""}, .model = {.from = first}};
  LS_ASSIGN(const bool is_model, IsPresent(first + "/config.json"));
  if (!is_model && Exists(first)) {
    LS_ASSIGN(settings, SettingsOfCheckpoint(first));
  }
  if (NamesModel(overrides)) settings.model.saved_files = nullptr;
  return WithOverrides(settings, overrides);
}

}  // namespace lockstep
