#pragma once

#include <memory>
#include <string>

#include "checkpoint/checkpoint_dir.h"
#include "dist/world.h"
#include "train/run_lock.h"

namespace lockstep {

// The folder of a run in progress, whose lock the root holds. If the folder is moved, its path may
// come to mean another run's, so nothing is written there unless Check passes.
class RunFolder {
 public:
  RunFolder(std::string dir, const World& world) : dir_(std::move(dir)), world_(world) {}
  RunFolder(const RunFolder&) = delete;

  // Collective.
  Status Lock(bool only_if_it_exists);
  // Whether it has moved; dir() is then where it is now. Collective.
  bool Follow();

  const std::string& dir() const { return dir_; }
  // Fails on the root if the path no longer leads to the folder that it locked.
  Status Check() const { return CheckAt(dir_); }
  CheckpointDir checkpoints() const {
    return CheckpointDir(dir_, [this, dir = dir_] { return CheckAt(dir); });
  }

 private:
  Status CheckAt(const std::string& dir) const;

  std::string dir_;
  const World& world_;
  std::unique_ptr<RunLock> lock_;
};

}  // namespace lockstep
