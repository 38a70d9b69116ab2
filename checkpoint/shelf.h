#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// A run's folder of checkpoints. A folder bears a checkpoint's name only while it is whole: it gets
// that name after it is synced, and loses it before it is removed.
class Shelf {
 public:
  explicit Shelf(const std::string& run_dir) : folder_(run_dir + "/checkpoints") {}

  std::string PathOf(int64_t step) const;
  // Where a checkpoint is while it is written.
  std::string DraftOf(int64_t step) const { return PathOf(step) + ".partial"; }

  // Newest first.
  StatusOr<std::vector<int64_t>> Steps() const;
  // The paths of those that were set aside.
  StatusOr<std::vector<std::string>> Damaged() const;

  // Removes what an interrupted run left half written or half removed.
  void Sweep() const;
  Status StartDraft(int64_t step) const;
  Status Publish(int64_t step, bool milestone) const;
  // Removes all but the newest `keep` and the milestones. 0 keeps all.
  Status Prune(int64_t keep) const;
  // Returns the new path.
  StatusOr<std::string> SetAside(int64_t step) const;

 private:
  StatusOr<std::vector<std::string>> Names(const std::string& suffix_pattern) const;

  std::string folder_;
};

// Whether a word is for FindCheckpoint, rather than a file of another kind.
bool IsFolderOrIndex(const std::string& path);

// The folder of the checkpoint that a user means by a path: that folder or its index, or a run or
// its shelf for the newest.
StatusOr<std::string> FindCheckpoint(const std::string& path);

}  // namespace lockstep
