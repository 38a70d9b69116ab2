#include "checkpoint/export_folder.h"

#include <ranges>
#include <regex>

#include "core/io/file.h"
#include "model/hf/hf_export.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraft = ".partial";
constexpr const char* kTemplates = "additional_chat_templates";

bool IsWeights(const std::string& name) {
  static const std::regex weights(R"(model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)");
  return std::regex_match(name, weights);
}

// Whether an export may write a file of this name, apart from config.json.
bool IsExported(const std::string& name) {
  return IsWeights(name) || name == "generation_config.json" || IsTokenizerFile(name);
}

// Some loaders take every safetensors file of a folder, and transformers takes an adapter.
bool WouldLoad(const std::string& name) {
  return IsExported(name) || name.ends_with(".safetensors") || name.starts_with("pytorch_model") ||
         name == "adapter_config.json" || name == "tekken.json";
}

// As a model's files are named.
std::vector<std::string> ModelFilesIn(const fs::path& folder) {
  std::vector<std::string> names = NamesIn(folder);
  for (const std::string& name : NamesIn(folder / kTemplates))
    names.push_back(Cat(kTemplates, ":", name));
  return names;
}

bool Holds(const fs::path& path, const std::string& bytes) {
  const StatusOr<MappedFile> file = MappedFile::Open(path);
  return file.ok() && file->bytes() == bytes;
}

}  // namespace

ExportFolder::~ExportFolder() {
  std::error_code ignored;
  for (const fs::path& path : std::views::reverse(made_)) {
    if (path == path_) config_.reset();
    fs::remove(path, ignored);
  }
}

Status ExportFolder::Claim(const ModelFiles& files) {
  std::error_code error;
  if (fs::create_directories(path_, error)) made_.push_back(path_);
  if (error) return BadInput("cannot make ", path_.string(), ": ", error.message());
  LS_ASSIGN(lock_, File::Open(path_, File::kRead));
  if (lock_->TryLock() == File::kHeldByAnother)
    return BadInput("another export is writing to ", path_.string());
  LS_TRY(ClearOrRefuse(files));
  LS_ASSIGN(config_, AtomicFile::Create(path_ / "config.json"));
  return OkStatus();
}

Status ExportFolder::ClearOrRefuse(const ModelFiles& files) const {
  const auto refuse = [&](const std::string& what) {
    return BadInput(path_.string(), " already holds ", what, " or name another folder");
  };
  std::error_code error;
  if (fs::exists(fs::symlink_status(path_ / "config.json", error)))
    return refuse("config.json; remove that model,");
  const bool cut_off = Exists(path_ / Cat("config.json", kDraft));
  std::vector<fs::path> leftovers;
  std::vector<std::string> foreign;
  for (std::string name : ModelFilesIn(path_)) {
    const bool is_draft = name.ends_with(kDraft);
    if (is_draft) name.resize(name.size() - kDraft.size());
    const fs::path path = path_ / Cat(PathOfFile(name), is_draft ? kDraft : "");
    const bool is_same = files.contains(name) && Holds(path, files.at(name));
    if (IsExported(name) &&
        ((cut_off && IsWeights(name)) || is_draft || fs::file_size(path, error) == 0)) {
      leftovers.push_back(path);
    } else if (!is_draft && !is_same && WouldLoad(name)) {
      foreign.push_back(PathOfFile(name));
    }
  }
  if (!foreign.empty()) {
    return refuse(
        Join(foreign | std::views::take(8)) +
        ", which would load with this model and is not the checkpoint's; move that away,");
  }
  for (const fs::path& path : leftovers) {
    fs::remove(path, error);
    if (error) return Failure("cannot remove ", path.string(), ": ", error.message());
  }
  return OkStatus();
}

std::string ExportFolder::NewFile(const std::string& name) {
  const fs::path path = path_ / PathOfFile(name);
  std::error_code reported_by_the_writer;
  if (fs::create_directory(path.parent_path(), reported_by_the_writer))
    made_.push_back(path.parent_path());
  if (!Exists(path)) made_.push_back(path);
  return path;
}

Status ExportFolder::Publish(const std::string& config) {
  NewFile("config.json");
  LS_TRY(config_->Append(config));
  LS_TRY(config_->Commit());
  made_.clear();
  return OkStatus();
}

}  // namespace lockstep
