#include "checkpoint/checkpoint_dir.h"

#include <absl/strings/str_format.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "checkpoint/manifest.h"
#include "checkpoint/pin.h"
#include "core/io/disk.h"
#include "core/io/file.h"

namespace lockstep {

namespace fs = std::filesystem;

std::string CheckpointDir::PathOf(int64_t step) const {
  return absl::StrFormat("%s/step-%08d", folder_, step);
}

StatusOr<std::vector<std::string>> CheckpointDir::Paths(const std::string& suffix_pattern) const {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder_, error)) {
    const std::string name = entry.path().filename();
    if (fnmatch(("step-+([0-9])" + suffix_pattern).c_str(), name.c_str(), FNM_EXTMATCH) == 0)
      paths.push_back(Cat(folder_, "/", name));
  }
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    return Failure("cannot read ", folder_, ": ", error.message());
  }
  return paths;
}

StatusOr<std::vector<int64_t>> CheckpointDir::Steps() const {
  LS_ASSIGN(const auto paths, Paths(""));
  std::vector<int64_t> steps;
  for (const std::string& path : paths) {
    const int64_t step = std::strtoll(&path[path.rfind('-') + 1], nullptr, 10);
    if (PathOf(step) == path) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

Status CheckpointDir::CheckWritable() const {
  constexpr int64_t kNoStep = 0;
  Sweep();
  Status status = StartDraft(kNoStep);
  if (status.ok()) {
    const StatusOr<File> probe = File::Open(DraftOf(kNoStep) + "/" + ShardName(0), File::kWrite);
    status = probe.ok() ? probe->WriteAt(0, "", 1) : probe.status();
  }
  Sweep();
  if (status.ok()) return status;
  return BadInput("no checkpoint could be saved: ", status.message(), "; make ", folder_,
                  " a folder that you can write to, or set another run.dir");
}

void CheckpointDir::Sweep() const {
  if (!CheckOwned().ok()) return;
  for (const std::string& path : Paths(".@(partial|removed)").value_or(std::vector<std::string>()))
    RemoveFolder(path);
}

Status CheckpointDir::StartDraft(int64_t step) const {
  LS_TRY(CheckOwned());
  std::error_code error;
  const bool is_first = fs::create_directory(folder_, error);
  if (!error) fs::create_directory(DraftOf(step), error);
  if (error) return Failure("cannot make ", DraftOf(step), ": ", error.message());
  return is_first ? SyncFolder(fs::path(folder_).parent_path()) : OkStatus();
}

Status CheckpointDir::Publish(int64_t step, bool milestone) const {
  LS_TRY(CheckOwned());
  if (milestone) LS_TRY(KeepForGood(DraftOf(step), "a milestone"));
  LS_TRY(SyncFolder(DraftOf(step)));
  return Rename(DraftOf(step), PathOf(step));
}

StatusOr<std::string> CheckpointDir::Retire(int64_t step) const {
  LS_TRY(CheckOwned());
  if (IsPinned(PathOf(step))) return "";
  std::string retired = PathOf(step) + ".removed";
  LS_TRY(Rename(PathOf(step), retired));
  if (!IsPinned(retired)) return retired;
  LS_TRY(Rename(retired, PathOf(step)));  // for a reader that came just then
  return "";
}

StatusOr<std::string> SetAside(const std::string& folder, const std::string& why) {
  std::string aside = Cat(folder, ".", why);
  for (int n = 2; Exists(aside); ++n) aside = Cat(folder, ".", why, "-", n);
  LS_TRY(Rename(folder, aside));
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
  if (Exists(IndexPath(folder)) || Exists(folder + "/" + ShardName(0))) return folder;
  const CheckpointDir checkpoints(
      name == "checkpoints" && !Exists(folder + "/checkpoints") ? above : folder);
  LS_ASSIGN(const auto steps, checkpoints.Steps());
  if (steps.empty()) return BadInput(path, " is neither a checkpoint nor a run that has one");
  return checkpoints.PathOf(steps[0]);
}

std::string CheckpointId(const std::string& folder) {
  std::string seal;
  std::getline(std::ifstream(IndexPath(folder)), seal);
  return seal.substr(seal.rfind(' ') + 1, 16);
}

}  // namespace lockstep
