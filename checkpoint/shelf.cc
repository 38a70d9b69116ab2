#include "checkpoint/shelf.h"

#include <absl/strings/str_format.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "checkpoint/manifest.h"
#include "core/disk.h"
#include "core/file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKeepMark = "/keep";

}  // namespace

std::string Shelf::PathOf(int64_t step) const {
  return absl::StrFormat("%s/step-%08d", folder_, step);
}

StatusOr<std::vector<std::string>> Shelf::Names(const std::string& suffix_pattern) const {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder_, error)) {
    const std::string name = entry.path().filename();
    if (fnmatch(("step-+([0-9])" + suffix_pattern).c_str(), name.c_str(), FNM_EXTMATCH) == 0)
      names.push_back(name);
  }
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    return Failure("cannot read ", folder_, ": ", error.message());
  }
  return names;
}

StatusOr<std::vector<int64_t>> Shelf::Steps() const {
  LS_ASSIGN(const auto names, Names(""));
  std::vector<int64_t> steps;
  for (const std::string& name : names) {
    const int64_t step = std::strtoll(&name[5], nullptr, 10);
    if (PathOf(step) == folder_ + "/" + name) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

StatusOr<std::vector<std::string>> Shelf::Damaged() const {
  LS_ASSIGN(auto paths, Names(".damaged*"));
  for (std::string& name : paths) name.insert(0, folder_ + "/");
  return paths;
}

void Shelf::Sweep() const {
  std::error_code ignored;
  for (const std::string& name :
       Names(".@(partial|removed)").value_or(std::vector<std::string>())) {
    fs::remove_all(folder_ + "/" + name, ignored);
  }
}

Status Shelf::StartDraft(int64_t step) const {
  Sweep();
  std::error_code error;
  const bool is_first = fs::create_directory(folder_, error);
  if (!error) fs::create_directory(DraftOf(step), error);
  if (error) return Failure("cannot make ", DraftOf(step), ": ", error.message());
  return is_first ? SyncFolder(fs::path(folder_).parent_path()) : OkStatus();
}

Status Shelf::Publish(int64_t step, bool milestone) const {
  if (milestone) LS_TRY(WriteText(DraftOf(step) + kKeepMark, ""));
  LS_TRY(SyncFolder(DraftOf(step)));
  return Rename(DraftOf(step), PathOf(step));
}

Status Shelf::Prune(int64_t keep) const {
  LS_ASSIGN(const auto steps, Steps());
  for (int64_t i = keep; keep > 0 && i < std::ssize(steps); ++i) {
    const std::string path = PathOf(steps[i]);
    if (!Exists(path + kKeepMark)) LS_TRY(Rename(path, path + ".removed"));
  }
  Sweep();
  return OkStatus();
}

StatusOr<std::string> Shelf::SetAside(int64_t step) const {
  std::string aside = PathOf(step) + ".damaged";
  for (int n = 2; Exists(aside); ++n) aside = Cat(PathOf(step), ".damaged-", n);
  LS_TRY(Rename(PathOf(step), aside));
  return aside;
}

bool IsFolderOrIndex(const std::string& path) {
  return IsFolder(ExpandHome(path)) || path.ends_with(kIndexName);
}

StatusOr<std::string> FindCheckpoint(const std::string& path) {
  std::string folder = ExpandHome(path);
  while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  if (!Exists(folder)) return BadInput(path, " does not exist");
  const fs::path name = fs::path(folder).filename();
  std::string above = name == folder ? "." : fs::path(folder).parent_path().string();
  if (name == kIndexName) return above;
  if (Exists(folder + "/" + kIndexName) || Exists(folder + "/" + ShardName(0))) return folder;
  const Shelf shelf(name == "checkpoints" && !Exists(folder + "/checkpoints") ? above : folder);
  LS_ASSIGN(const auto steps, shelf.Steps());
  if (steps.empty()) return BadInput(path, " is neither a checkpoint nor a run that has one");
  return shelf.PathOf(steps[0]);
}

}  // namespace lockstep
