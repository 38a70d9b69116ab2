#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace lockstep {

// A file mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  // Refuses a missing, unreadable or empty file by name.
  static StatusOr<MappedFile> Open(const std::string& path);
  // Like Open, without readahead, which over thousands of files would delay a run's start.
  static StatusOr<MappedFile> Peek(const std::string& path);

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return {data_.get(), static_cast<size_t>(size_)}; }
  int64_t size() const { return size_; }

  // Reads a value at any alignment.
  template <class T>
  T At(int64_t offset) const {
    T value;
    std::memcpy(&value, data_.get() + offset, sizeof value);
    return value;
  }

  // A hash of the size and both ends, which tells files apart without reading them whole.
  uint64_t Fingerprint() const;
  // The refusal of a file that holds less than it promises.
  Status CutShort(const std::string& promise) const {
    return BadInput(path_, " is cut short: it has ", size_, " bytes, but ", promise);
  }

 private:
  std::string path_;
  std::shared_ptr<const char> data_;
  int64_t size_ = 0;
};

// Reads a file or pipe of at most `max_bytes`, without its byte-order mark. Refuses NUL bytes.
StatusOr<std::string> ReadText(const std::string& path, int64_t max_bytes);
// Writes a whole file through an AtomicFile.
Status WriteText(const std::string& path, std::string_view text);

bool Exists(const std::string& path);
bool IsFolder(const std::string& path);
// The names of a folder's entries, in no order. None if it cannot be opened.
std::vector<std::string> NamesIn(const std::string& folder);
// Makes a folder and those above it. A refusal names `key`, the setting that gave the path, if any.
Status MakeFolder(const std::string& path, std::string_view key = "");
// Removes a folder with all that it holds, as far as it can.
void RemoveFolder(const std::string& path);

// Replaces a leading `~/` by the home folder.
std::string ExpandHome(const std::string& path);
// Refuses s3://bucket/run and its kin, which the file system would take for a folder named `s3:`.
Status CheckNotUrl(const std::string& path);

}  // namespace lockstep
