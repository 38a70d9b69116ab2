#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// A run's folder of checkpoints. A folder bears a checkpoint's name only while it is whole: it gets
// that name after it is synced, and loses it before it is removed.
class CheckpointDir {
 public:
  // Nothing is changed once `check_owned` fails, since the path may then lead to another run.
  explicit CheckpointDir(const std::string& run_dir, std::function<Status()> check_owned = OkStatus)
      : folder_(run_dir + "/checkpoints"), check_owned_(std::move(check_owned)) {}

  Status CheckOwned() const { return check_owned_(); }
  // Makes the folder, and refuses one that a save could not be written to.
  Status CheckWritable() const;

  std::string PathOf(int64_t step) const;
  // Where a checkpoint is while it is written.
  std::string DraftOf(int64_t step) const { return PathOf(step) + ".partial"; }

  // Newest first.
  StatusOr<std::vector<int64_t>> Steps() const;
  // The paths of those that were set aside.
  StatusOr<std::vector<std::string>> Damaged() const { return Paths(".damaged*"); }

  // Removes what an interrupted run left half written or half removed.
  void Sweep() const;
  Status StartDraft(int64_t step) const;
  Status Publish(int64_t step, bool milestone) const;
  // Takes a checkpoint's name away, unless a reader has pinned it. Returns the folder that is then
  // to be removed, or nothing.
  StatusOr<std::string> Retire(int64_t step) const;

 private:
  StatusOr<std::vector<std::string>> Paths(const std::string& suffix_pattern) const;

  std::string folder_;
  std::function<Status()> check_owned_;
};

// Takes a checkpoint out of its run by a suffix such as "damaged", and returns the new path.
StatusOr<std::string> SetAside(const std::string& folder, const std::string& why);

// Whether a word is for FindCheckpoint, rather than a file of another kind.
bool IsFolderOrIndex(const std::string& path);

// The folder of the checkpoint that a user means by a path: that folder or its index, or a run or
// its checkpoints for the newest.
StatusOr<std::string> FindCheckpoint(const std::string& path);

// The checksum of its index, which tells a checkpoint from all others wherever it is moved. Empty
// if there is no index.
std::string CheckpointId(const std::string& folder);

}  // namespace lockstep
