#pragma once

#include <memory>
#include <string>
#include <thread>

#include "core/io/disk.h"

namespace lockstep {

// Keeps other jobs out of a run's folder while it lasts. File locks may be missing, or hold only on
// one host, so the holder also rewrites the lock's file each second, and a newcomer watches for
// that.
class RunLock {
 public:
  // Makes the folder if need be.
  static StatusOr<std::unique_ptr<RunLock>> Acquire(const std::string& dir);
  static std::string PathIn(const std::string& dir) { return dir + "/lock"; }

  RunLock(const RunLock&) = delete;
  ~RunLock();

  // Whether this is the lock of the folder at that path now.
  bool IsIn(const std::string& dir) const;
  // Where the lock's folder is, after any move. Empty if the lock was removed.
  std::string Whereabouts() const;

 private:
  explicit RunLock(File file);
  void Beat(int64_t count) const;

  File file_;
  std::jthread heart_;
};

}  // namespace lockstep
