#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "data/open_files.h"

namespace lockstep {

// A table on disk of where a token file's documents start. It is searched in place, so only its
// size is kept.
struct DocumentIndex {
  std::string path;  // empty if the format lists no documents
  int64_t documents = 0;
  // A document's first token, as the table has it. A damaged table may give any number.
  std::function<StatusOr<int64_t>(OpenFiles& files, int64_t document)> read_start;
};

// What every format comes down to: where a file's ids lie, how each is stored, and what goes with
// them.
struct TokenLayout {
  int64_t start = 0;  // bytes
  int64_t count = 0;
  int64_t width = 1;  // bytes
  bool is_signed = false;
  DocumentIndex index;
  std::string mask;        // a file with a byte for each token, or empty
  int64_t mask_start = 0;  // bytes
};

}  // namespace lockstep
