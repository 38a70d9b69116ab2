#pragma once

#include <map>
#include <string>

#include "core/disk.h"

namespace lockstep {

// Reads from any number of files, and keeps a few of them open. For one thread at a time.
class OpenFiles {
 public:
  Status Read(const std::string& path, int64_t offset, void* to, int64_t bytes) {
    auto file = files_.find(path);
    if (file == files_.end()) {
      if (files_.size() == kMost) files_.clear();
      LS_ASSIGN(File opened, File::Open(path, File::kRead));
      file = files_.emplace(path, std::move(opened)).first;
    }
    return file->second.ReadAt(offset, to, bytes);
  }

 private:
  static constexpr size_t kMost = 128;

  std::map<std::string, File> files_;
};

}  // namespace lockstep
