#include "model/hf/hf_export.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>

#include "core/io/disk.h"
#include "core/io/file.h"
#include "core/json.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_weights.h"
#include "model/hf/special_tokens.h"
#include "model/spec.h"

namespace lockstep {
namespace {

using Ids = std::vector<int64_t>;

constexpr int64_t kMaxFileBytes = 256 << 20;
constexpr const char* kGenerationFile = "generation_config.json";
constexpr std::string_view kTemplates = "additional_chat_templates";
constexpr std::array<std::string_view, 9> kTokenizerFiles = {"tokenizer.json",
                                                             "tokenizer.model",
                                                             "tokenizer_config.json",
                                                             "special_tokens_map.json",
                                                             "added_tokens.json",
                                                             "vocab.json",
                                                             "merges.txt",
                                                             "chat_template.jinja",
                                                             "chat_template.json"};

std::string NameOfFile(std::string path) {
  std::ranges::replace(path, '/', ':');
  return path;
}

// One of the files that the model came with, if it has it.
StatusOr<std::optional<std::string>> ReadOwn(const ModelCard& model, const std::string& name) {
  if (model.saved_files && model.saved_files->contains(name)) return model.saved_files->at(name);
  if (model.folder.empty()) return std::nullopt;
  const std::string path = model.folder + "/" + PathOfFile(name);
  LS_ASSIGN(const bool present, IsPresent(path));
  if (!present) return std::nullopt;
  LS_ASSIGN(const File file, File::Open(path, File::kRead));
  if (file.Size() > kMaxFileBytes)
    return BadInput(path, " is larger than the limit of ", HumanBytes(kMaxFileBytes));
  return file.ReadAll();
}

// The same as JSON; an empty object if it has none.
StatusOr<Json> ReadOwnObject(const ModelCard& model, const std::string& name) {
  LS_ASSIGN(const auto text, ReadOwn(model, name));
  if (!text) return Json::object();
  return ParseConfigJson(*text, std::filesystem::path(model.folder) / name);
}

bool Has(const Ids& ids, int64_t id) { return std::ranges::count(ids, id) > 0; }

Json OneOrList(const Ids& ids) {
  if (ids.empty()) return nullptr;
  return ids.size() == 1 ? Json(ids[0]) : Json(ids);
}

// Chooses the ids that config.json and generation_config.json declare. One that is unknown is
// written as null, since transformers' default would be an ordinary token.
class TokenIds {
 public:
  TokenIds(const ModelCard& model, const TrainingFacts& facts, SpecialTokens special)
      : model_(model), special_(std::move(special)) {
    const std::optional<int64_t> end = facts.eos ? facts.eos : special_.eos;
    const bool other_end = end && !Has(model.eos, *end);
    const bool is_preset = model.folder.empty() && !model.saved_files;
    new_tokenizer_ = !facts.tokenizer.empty() && !HasTokenizer(model);
    foreign_ = other_end && (is_preset || new_tokenizer_);
    if (!other_end) AppendValid(Json(model.eos), eos_);
    if (end) Append(*end, eos_);
  }

  void WriteConfig(const Json& source, Json& config) const {
    Ids starts;
    if (special_.bos) Append(*special_.bos, starts);
    if (starts.empty() && model_.bos) AppendValid(*model_.bos, starts);
    config.update({{"bos_token_id", OneOrList(starts)}, {"eos_token_id", OneOrList(eos_)}});
    if (IsValid(source.value("pad_token_id", Json())))
      config["pad_token_id"] = source["pad_token_id"];
  }

  // Generation also stops where the tokenizer or the model's own file says, such as a turn's end.
  Json Generation(Json generation, const Json& config) const {
    Ids stops = eos_;
    if (special_.eos) Append(*special_.eos, stops);
    if (generation.empty() && stops == eos_) return generation;
    Ids own;
    AppendValid(generation["eos_token_id"], own);
    for (const int64_t id : stops) Append(id, own);
    generation["eos_token_id"] = OneOrList(own);
    if (!config["bos_token_id"].is_null() || !IsValid(generation["bos_token_id"]))
      generation["bos_token_id"] = config["bos_token_id"];
    if (!IsValid(generation["pad_token_id"])) generation.erase("pad_token_id");
    return generation;
  }

 private:
  // Whether an id that the model came with still means what it did.
  bool IsValid(const Json& id) const {
    return id.is_number_integer() && id >= 0 && id < model_.spec->vocab && !foreign_ &&
           (!new_tokenizer_ || special_.added.contains(id));
  }
  void Append(int64_t id, Ids& ids) const {
    if (id < model_.spec->vocab && !Has(ids, id)) ids.push_back(id);
  }
  void AppendValid(const Json& one_or_list, Ids& ids) const {
    for (const Json& id : one_or_list) {
      if (IsValid(id)) Append(id, ids);
    }
  }

  const ModelCard& model_;
  SpecialTokens special_;       // of the run's tokenizer
  bool new_tokenizer_ = false;  // the model came without the run's tokenizer
  bool foreign_ = false;        // the model's own ids are evidently those of another tokenizer
  Ids eos_;
};

}  // namespace

StatusOr<ModelFiles> HuggingFaceFiles(const ModelCard& model, const TrainingFacts& facts) {
  LS_ASSIGN(ModelFiles files, TokenizerFiles(model));
  for (const auto& [name, bytes] : facts.tokenizer) {
    if (IsTokenizerFile(name)) files[NameOfFile(name)] = bytes;
  }
  LS_ASSIGN(SpecialTokens special,
            facts.tokenizer.empty() ? SpecialTokens() : SpecialTokens::Read(files));
  const TokenIds ids(model, facts, std::move(special));

  LS_ASSIGN(const Json source, ReadOwnObject(model, "config.json"));
  ModelSpec spec = *model.spec;
  spec.max_positions = std::max(spec.max_positions, facts.longest_sequence);
  Json config = HuggingFaceConfig(spec);
  ids.WriteConfig(source, config);
  files["config.json"] = config.dump(2) + "\n";

  LS_ASSIGN(const Json own_generation, ReadOwnObject(model, kGenerationFile));
  const Json generation = ids.Generation(own_generation, config);
  if (!generation.empty()) files[kGenerationFile] = generation.dump(2) + "\n";
  return files;
}

StatusOr<ModelFiles> TokenizerFiles(const ModelCard& model) {
  ModelFiles files;
  if (model.saved_files) files = TokenizerFilesAmong(*model.saved_files);
  if (model.folder.empty()) return files;
  std::vector<std::string> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  for (const std::string& file : NamesIn(Cat(model.folder, "/", kTemplates))) {
    const std::string name = Cat(kTemplates, ":", file);
    if (IsTokenizerFile(name)) names.push_back(name);
  }
  for (const std::string& name : names) {
    LS_ASSIGN(auto bytes, ReadOwn(model, name));
    if (bytes) files[name] = *std::move(bytes);
  }
  return files;
}

bool IsTokenizerFile(std::string_view name) {
  if (!name.starts_with(kTemplates)) return std::ranges::count(kTokenizerFiles, name) > 0;
  name.remove_prefix(kTemplates.size());
  return (name.starts_with(':') || name.starts_with('/')) && name.ends_with(".jinja") &&
         name.find('/', 1) == std::string_view::npos;
}

ModelFiles TokenizerFilesAmong(ModelFiles files) {
  std::erase_if(files, [](const auto& file) { return !IsTokenizerFile(file.first); });
  return files;
}

std::string PathOfFile(std::string name) {
  if (name.starts_with(kTemplates) && IsTokenizerFile(name)) name[kTemplates.size()] = '/';
  return name;
}

}  // namespace lockstep
