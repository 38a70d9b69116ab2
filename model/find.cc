#include "model/find.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/io/file.h"
#include "core/json.h"
#include "model/family.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_weights.h"
#include "model/hf/hub_cache.h"

namespace lockstep {
namespace {

constexpr std::string_view kPresetPrefix = "preset:";

// params.json comes with Meta's own form of the weights.
bool IsModelFolder(const std::string& path) {
  return std::ranges::any_of(
      std::array{"config.json", "params.json", kWeightsFile, kWeightsIndexFile},
      [&](const char* name) { return IsPresent(Cat(path, "/", name)).value_or(true); });
}

StatusOr<ModelCard> ReadFolder(const std::string& folder) {
  if (!IsFolder(folder))
    return BadInput("model.from=", folder, " is a file; name the folder that holds config.json");
  if (!Exists(folder + "/config.json")) LS_TRY(ReadWeights(folder).status());
  LS_ASSIGN(ModelCard card, ReadHuggingFaceConfig(folder));
  // As in transformers, a head that was trained apart outweighs tie_word_embeddings.
  if (card.spec->tied && HasOwnHead(folder)) {
    const auto untied = std::make_shared<ModelSpec>(*card.spec);
    untied->tied = false;
    card.spec = untied;
  }
  return card;
}

StatusOr<ModelCard> ReadPreset(const Family& family, const Preset& preset) {
  const std::string source = "the preset " + preset.name;
  LS_ASSIGN(Json fields, ParseJsonObject(preset.fields, source));
  fields["model_type"] = family.model_type;
  return ParseHuggingFaceConfig(fields.dump(), source);
}

}  // namespace

std::vector<std::string> PresetNames() {
  std::vector<std::string> names;
  for (const auto& [type, family] : Families()) {
    for (const Preset& preset : family.presets) names.push_back(preset.name);
  }
  return names;
}

StatusOr<ModelCard> FindModel(const std::string& from) {
  const bool only_preset = from.starts_with(kPresetPrefix);
  const std::string name = from.substr(only_preset ? kPresetPrefix.size() : 0);
  for (const auto& [type, family] : Families()) {
    const auto preset = std::ranges::find(family.presets, name, &Preset::name);
    if (preset == family.presets.end()) continue;
    if (only_preset || !IsModelFolder(name)) return ReadPreset(family, *preset);
    return BadInput(name, " is both a preset and a model's folder; write ./", name,
                    " for the folder, or model.from=", kPresetPrefix, name, " for the preset");
  }
  const std::vector<std::string> names = PresetNames();
  if (from.empty())
    return BadInput("model.from is not set; give a Hugging Face folder, or one of ", Join(names));
  const std::filesystem::path path = ExpandHome(from);
  LS_ASSIGN(const bool exists, IsPresent(path));
  if (exists && path.filename() != "config.json") return ReadFolder(path);
  if (exists) return ReadFolder(path.has_parent_path() ? path.parent_path() : ".");
  if (IsHubName(from)) {
    LS_ASSIGN(const std::string snapshot, Within("model.from", FindInHubCache(from)));
    return ReadFolder(snapshot);
  }
  const std::string nearest = name.find('/') == std::string::npos ? Nearest(name, names) : "";
  return BadInput(
      "model.from=", from, " is neither a folder nor a preset; ",
      nearest.empty() ? "the presets are " + Join(names) : "the nearest preset is " + nearest);
}

}  // namespace lockstep
