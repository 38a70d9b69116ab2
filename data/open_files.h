#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/io/disk.h"

namespace lockstep {

// Where `tokenize` puts the checksums of a file.
inline std::string SumsOf(const std::string& path) { return path + ".sums"; }

// Reads from any number of files, and keeps a few of them open. Whatever is read of a file that has
// checksums is checked against them. For one thread at a time.
class OpenFiles {
 public:
  Status Read(const std::string& path, int64_t offset, void* to, int64_t bytes);

 private:
  struct Entry {
    static StatusOr<Entry> Open(const std::string& path);
    Status ReadChecked(int64_t offset, void* to, int64_t bytes) const;

    File file;
    std::optional<File> sums;
    int64_t size = 0;
  };

  std::map<std::string, Entry> files_;
};

}  // namespace lockstep
