#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/settings.h"
#include "data/megatron_index.h"

namespace lockstep {

// Where a file's ids lie, and how each is stored.
struct TokenEncoding {
  int64_t start = 0;  // bytes
  int64_t count = 0;
  int64_t width = 1;  // bytes
  bool is_signed = false;
};

// The ids of one file, in any of the formats of docs/data.md. It holds neither memory nor a
// descriptor, so a corpus may have any number of any size.
class TokenFile {
 public:
  // For Megatron's format, `path` may be either file or their common prefix.
  static StatusOr<TokenFile> Open(const std::string& path, DataFormat format);

  const std::string& path() const { return path_; }
  DataFormat format() const { return format_; }
  int64_t size() const { return encoding_.count; }
  int64_t width() const { return encoding_.width; }
  const std::optional<MegatronIndex>& index() const { return index_; }
  bool has_loss_mask() const { return !mask_.empty(); }

  // Both fill the span from token `first` on. An id outside [0, vocab) is an error.
  Status Read(OpenFiles& files, int64_t first, std::span<int32_t> ids, int64_t vocab) const;
  // Zero for a token that is not to be learnt.
  Status ReadLossMask(OpenFiles& files, int64_t first, std::span<uint8_t> mask) const;

 private:
  std::string path_;
  std::string mask_;
  DataFormat format_ = DataFormat::kAuto;
  TokenEncoding encoding_;
  std::optional<MegatronIndex> index_;
};

}  // namespace lockstep
