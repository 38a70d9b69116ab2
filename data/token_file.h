#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "config/settings.h"
#include "core/io/file.h"
#include "data/open_files.h"
#include "data/token_layout.h"

namespace lockstep {

// The ids of one file, in any of the formats of docs/token-files.md. It holds neither memory nor a
// descriptor, so a corpus may have any number of any size.
class TokenFile {
 public:
  // For Megatron's format, `path` may be either file or their common prefix. `vocab` is the
  // model's, or 0 if there is none. Opening path() with format() gives the same file again.
  static StatusOr<TokenFile> Open(const std::string& path, DataFormat format, int64_t vocab);

  // What Open found, as bytes for other ranks. Unpack takes one file off their front.
  std::string Pack() const;
  static TokenFile Unpack(std::string_view& bytes);

  // The file with the ids, and its size when it was opened.
  const std::string& path() const { return path_; }
  int64_t bytes() const { return bytes_; }
  // Every file that reading touches: path(), and then its index and loss mask.
  std::vector<std::string> paths() const;
  DataFormat format() const { return format_; }
  int64_t size() const { return layout_.count; }
  int64_t width() const { return layout_.width; }
  // How many documents the index lists, or 0 without an index.
  int64_t documents() const { return layout_.index.documents; }

  // Fills the span from token `first` on. An id outside [0, vocab) is an error, unless `vocab`
  // is 0.
  Status Read(OpenFiles& files, int64_t first, std::span<int32_t> ids, int64_t vocab) const;
  // Fills the span from token `first` on, with zero for a token that is not to be learnt.
  Status ReadLossMask(OpenFiles& files, int64_t first, std::span<uint8_t> mask) const;
  // Sets the flags of those tokens, from `first` on, at which the index starts a document.
  Status MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const;
  // The [begin, end) of the document that holds a token. Without an index, that is the whole file.
  StatusOr<std::pair<int64_t, int64_t>> DocumentAround(OpenFiles& files, int64_t token) const;

 private:
  StatusOr<int64_t> StartOf(OpenFiles& files, int64_t document) const;
  // The first document that starts at `token` or later, or documents() if none does.
  StatusOr<int64_t> FirstFrom(OpenFiles& files, int64_t token) const;

  static auto Fields(auto& file) {
    auto& [start, count, width, is_signed, index, mask, mask_start] = file.layout_;
    auto& [index_path, documents, sequences] = index;
    return std::tie(file.path_, file.bytes_, file.format_, start, count, width, is_signed,
                    index_path, documents, sequences, mask, mask_start);
  }

  std::string path_;
  int64_t bytes_ = 0;
  DataFormat format_ = DataFormat::kAuto;
  TokenLayout layout_;
};

}  // namespace lockstep
