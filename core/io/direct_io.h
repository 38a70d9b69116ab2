#pragma once

#include <memory>

#include "core/io/disk.h"

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's

namespace lockstep {

// Moves large ranges of a file with O_DIRECT and io_uring. Where the build, the kernel or the file
// system lacks either, it does without. For one thread at a time.
class DirectIo {
 public:
  // `file` must outlive this object.
  explicit DirectIo(const File& file);
  DirectIo(const DirectIo&) = delete;
  ~DirectIo();

  // `memory` and `offset` must be equally far into a page.
  Status Move(bool writes, int64_t offset, std::byte* memory, int64_t bytes);

 private:
  // Moves whole pages. False if any part falls short; the plain calls then name the cause.
  bool MovePages(bool writes, int64_t offset, std::byte* memory, int64_t bytes);

  const File& file_;
  int direct_;
  std::shared_ptr<io_uring> ring_;
};

}  // namespace lockstep
