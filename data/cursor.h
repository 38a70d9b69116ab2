#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

// How far a run has read into one source of data. It counts tokens, so that it means the same at
// any length of sequence.
struct Cursor {
  std::string source;
  uint64_t fingerprint = 0;
  int64_t tokens = 0;
};

// Of all sources that a run has had.
using Cursors = std::vector<Cursor>;

}  // namespace lockstep
