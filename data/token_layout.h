#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

// A table on disk of where a token file's documents start. It is searched in place, so only its
// size is kept.
struct DocumentIndex {
  std::string path;  // empty if the format lists no documents
  int64_t documents = 0;
  int64_t sequences = 0;  // of Megatron's index, whose documents are runs of them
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
