#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "core/status.h"

namespace lockstep {

// A file that appears whole or not at all. It is written as PATH.partial, which takes the path's
// name once it is on the disk. A failure removes that draft, and the next writer replaces one that
// a kill left. Writers of one path at one time have a draft each, and the last to commit wins. A
// device, a pipe or an open descriptor, such as /dev/stdout, is written directly.
class AtomicFile {
 public:
  static StatusOr<AtomicFile> Create(const std::string& path);

  Status Append(std::string_view bytes);
  Status Commit();

 private:
  struct Discard {
    void operator()(std::FILE* file) const;
    std::string draft;  // empty for a file that is written directly
  };

  AtomicFile(std::string path, std::FILE* file, std::string draft)
      : path_(std::move(path)), file_(file, Discard{std::move(draft)}) {}

  std::string path_;
  std::unique_ptr<std::FILE, Discard> file_;
};

}  // namespace lockstep
