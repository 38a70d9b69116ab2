#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "data/open_files.h"

namespace lockstep {

// A table on disk of where a token file's documents start. It is searched in place, so only its
// size is kept. Each format says how one entry is read.
class DocumentIndex {
 public:
  DocumentIndex(std::string path, int64_t documents, int64_t tokens)
      : path_(std::move(path)), documents_(documents), tokens_(tokens) {}
  virtual ~DocumentIndex() = default;

  const std::string& path() const { return path_; }
  int64_t documents() const { return documents_; }
  int64_t tokens() const { return tokens_; }

  // Sets the flags of those tokens, from `first` on, that start a document.
  Status MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const;
  // The [begin, end) of the document that holds a token.
  StatusOr<std::pair<int64_t, int64_t>> Around(OpenFiles& files, int64_t token) const;

 private:
  // A document's first token, as the table has it. A damaged table may give any number.
  virtual StatusOr<int64_t> ReadStart(OpenFiles& files, int64_t document) const = 0;

  StatusOr<int64_t> StartOf(OpenFiles& files, int64_t document) const;
  // The first document that starts at `token` or later, or documents() if none does.
  StatusOr<int64_t> FirstFrom(OpenFiles& files, int64_t token) const;

  std::string path_;
  int64_t documents_;
  int64_t tokens_;
};

}  // namespace lockstep
