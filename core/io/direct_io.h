#pragma once

#include <memory>

#include "core/io/disk.h"

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's

namespace lockstep {

// Moves large runs of a file past the page cache, with many requests in flight. Where the build,
// the kernel or the file system does not allow one of the two, it does without. For one thread at a
// time.
class DirectIo {
 public:
  // The file must outlive it.
  explicit DirectIo(const File& file);
  DirectIo(const DirectIo&) = delete;
  ~DirectIo();

  // `memory` and `offset` must be equally far into a page.
  Status Move(bool writes, int64_t offset, std::byte* memory, int64_t bytes);

 private:
  // Of whole pages. False if any part falls short, which the plain calls can then name.
  bool MovePages(bool writes, int64_t offset, std::byte* memory, int64_t bytes);

  const File& file_;
  int direct_;
  std::shared_ptr<io_uring> ring_;
};

}  // namespace lockstep
