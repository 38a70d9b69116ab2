#pragma once

#include <optional>
#include <string>
#include <thread>

#include "checkpoint/checkpoint_dir.h"
#include "core/io/disk.h"
#include "dist/world.h"

namespace lockstep {

// The folder of a run in progress, whose lock the root holds. If the folder is moved, its path may
// come to mean another run's, so nothing is written there unless Check passes.
class RunFolder {
 public:
  RunFolder(std::string dir, const World& world) : dir_(std::move(dir)), world_(world) {}
  RunFolder(const RunFolder&) = delete;
  ~RunFolder();

  static std::string LockPath(const std::string& dir) { return dir + "/lock"; }

  // The host and process of the job that holds the lock; empty if none does. It takes no lock, and
  // may watch for the holder's heartbeat for a few seconds.
  static std::string Holder(const std::string& dir);
  // The holder's record in the lock's file, which changes each second. Empty if the last holder
  // left in good order.
  static std::string Heartbeat(const std::string& dir);

  // Makes the folder if need be, and keeps other jobs out while this object lasts. File locks may
  // be missing, or hold only on one host, so the holder also rewrites the lock's file each second,
  // and a newcomer watches for that. Collective.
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
  Status Acquire();
  void Beat(int64_t count) const;
  std::string Whereabouts() const;
  Status CheckAt(const std::string& dir) const;

  std::string dir_;
  const World& world_;
  std::optional<File> lock_;
  std::jthread heart_;
};

}  // namespace lockstep
