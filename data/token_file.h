#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/file.h"
#include "core/settings.h"

namespace lockstep {

// Where a file's ids lie, and how each is stored.
struct TokenEncoding {
  int64_t start = 0;  // bytes
  int64_t count = 0;
  int64_t width = 1;  // bytes
  bool is_signed = false;
  bool is_text = false;
};

// The ids of one memory-mapped file, in any of the formats of docs/data.md.
class TokenFile {
 public:
  // For Megatron's format, `path` may be either file or their common prefix.
  static StatusOr<TokenFile> Open(const std::string& path, DataFormat format);

  int64_t size() const { return encoding_.count; }
  bool is_text() const { return encoding_.is_text; }
  const MappedFile& file() const { return file_; }

  // Fills `ids` from token `first` on. An id outside [0, vocab) is an error.
  Status Read(int64_t first, std::span<int32_t> ids, int64_t vocab) const;

 private:
  TokenFile(MappedFile file, TokenEncoding encoding)
      : file_(std::move(file)), encoding_(encoding) {}

  MappedFile file_;
  TokenEncoding encoding_;
};

}  // namespace lockstep
