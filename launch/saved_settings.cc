#include "launch/saved_settings.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/shelf.h"
#include "core/file.h"
#include "core/read_settings.h"

namespace lockstep {
namespace {

StatusOr<Settings> SettingsOfCheckpoint(const std::string& path) {
  LS_ASSIGN(const std::string folder, FindCheckpoint(path));
  LS_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(folder));
  Settings s;
  LS_TRY(ReadKeys(Keys(s), checkpoint.manifest().settings, folder));
  s.run = {.dir = folder, .seed = s.run.seed};
  s.checkpoint = {.from = folder};
  s.parallel = {};
  s.memory = {};
  s.eval = {};
  s.data.micro_batch = 1;
  s.data.DropRamp();
  return s;
}

}  // namespace

StatusOr<Settings> ReadSavedSettings(const std::vector<std::string>& words) {
  if (words.empty() || !IsFolderOrIndex(words[0])) return ReadSettings(words);
  const std::string first = ExpandHome(words[0]);
  // Neither kind of folder has checkpoints inside, so none of another run's is taken.
  Settings settings = {.run = {.dir = first}, .model = {.from = first}};
  if (!Exists(first + "/config.json")) {
    LS_ASSIGN(settings, SettingsOfCheckpoint(first));
  }
  return WithOverrides(settings, {words.begin() + 1, words.end()});
}

}  // namespace lockstep
