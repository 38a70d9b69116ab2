#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/document_index.h"

namespace lockstep {

// What every format comes down to: where a file's ids lie, how each is stored, and what goes with
// them.
struct TokenLayout {
  int64_t start = 0;  // bytes
  int64_t count = 0;
  int64_t width = 1;  // bytes
  bool is_signed = false;
  std::shared_ptr<const DocumentIndex> index;  // null if the format lists no documents
  std::string mask;                            // a file with a byte for each token, or empty
  int64_t mask_start = 0;                      // bytes
};

}  // namespace lockstep
