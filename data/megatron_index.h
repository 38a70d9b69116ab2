#pragma once

#include <span>

#include "core/file.h"
#include "data/open_files.h"

namespace lockstep {

// The .idx beside a .bin of bare ids. Only its header is kept.
class MegatronIndex {
 public:
  static StatusOr<MegatronIndex> Open(const std::string& path, const MappedFile& ids);

  int64_t tokens() const { return tokens_; }
  int64_t width() const { return width_; }
  bool is_signed() const { return is_signed_; }
  int64_t documents() const { return documents_; }

  // Sets the flags of those tokens, from `first` on, that start a document.
  Status MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const;

 private:
  StatusOr<int64_t> StartOf(OpenFiles& files, int64_t document) const;

  std::string path_;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  int64_t tokens_ = 0;
  int64_t width_ = 0;  // bytes
  bool is_signed_ = false;
};

}  // namespace lockstep
