#include "model/hf/hub_cache.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <cstdlib>
#include <regex>
#include <utility>

#include "core/io/file.h"
#include "model/hf/hf_weights.h"

namespace lockstep {
namespace {

constexpr size_t kMaxNameBytes = 200;

// In the order of huggingface_hub.
std::string CacheFolder() {
  constexpr std::array kVariables = {
      std::pair("HF_HUB_CACHE", ""), std::pair("HUGGINGFACE_HUB_CACHE", ""),
      std::pair("HF_HOME", "/hub"), std::pair("XDG_CACHE_HOME", "/huggingface/hub")};
  for (const auto& [variable, below] : kVariables) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return ExpandHome(Cat(value, below));
  }
  return ExpandHome("~/.cache/huggingface/hub");
}

}  // namespace

bool IsHubName(const std::string& word) {
  static const std::regex pattern(R"(\w[\w.-]*/\w[\w.-]*)");
  return word.size() <= kMaxNameBytes && std::regex_match(word, pattern);
}

StatusOr<std::string> FindInHubCache(const std::string& name) {
  const std::string cache = CacheFolder();
  const std::string model = Cat(cache, "/models--", absl::StrReplaceAll(name, {{"/", "--"}}));
  const std::string remedy = Cat("run `hf download ", name, "`");
  const StatusOr<std::string> commit = ReadText(model + "/refs/main", kMaxNameBytes);
  if (!commit.ok()) {
    return BadInput(name, " is no folder, and the Hugging Face cache ", cache,
                    " has no main branch of it; if it is a model on the Hub, ", remedy);
  }
  std::string folder = Cat(model, "/snapshots/", absl::StripAsciiWhitespace(*commit));
  LS_ASSIGN(const bool has_config, IsPresent(folder + "/config.json"));
  if (!has_config) return BadInput(folder, " lacks config.json; ", remedy);
  // Loading a tokenizer alone puts config.json there.
  LS_ASSIGN(const StoredTensors weights, ReadWeights(folder));
  if (!weights.empty()) return folder;
  return BadInput("the Hugging Face cache has no weights of ", name, "; ", remedy,
                  ", or to start at random, set model.from=", folder);
}

}  // namespace lockstep
