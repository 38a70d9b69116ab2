#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "core/status.h"

// Files that must survive a crash. Every error names the path and the cause.
namespace lockstep {

// The failure of a system call that has just set errno, as in "cannot write PATH: CAUSE".
Status Cannot(const char* verb, const std::string& path);

class File {
 public:
  // kWrite makes the file if need be, and keeps what it holds.
  enum Mode { kRead, kWrite };
  static StatusOr<File> Open(const std::string& path, Mode mode);

  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t Size() const;

  // Takes the file's lock until it is closed, without waiting. A file system may have no locks.
  enum Lock { kTaken, kHeldByAnother, kUnsupported };
  Lock TryLock() const;

  // A file that ends too soon is Damaged.
  Status ReadAt(int64_t offset, void* to, int64_t bytes) const;
  StatusOr<std::string> ReadAll() const;
  Status WriteAt(int64_t offset, const void* from, int64_t bytes) const;
  // Lets the disk start on what has been written, so that Close finds little left to do.
  void StartSync() const;
  // Returns once all data is on the disk.
  Status Close();

 private:
  File(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::string path_;
  int descriptor_;
};

// All of a file's bytes, as they are.
StatusOr<std::string> ReadBytes(const std::string& path);

// Makes a folder's entries durable.
Status SyncFolder(const std::string& path);

// Makes and removes a file. Permissions alone would not show a mount that is stale or read-only.
Status TryWritingIn(const std::string& folder);

// Renames atomically and durably, within one folder.
Status Rename(const std::string& from, const std::string& to);

}  // namespace lockstep
