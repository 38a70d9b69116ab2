#pragma once

#include <string>
#include <vector>

#include "data/cursor.h"
#include "data/known_file.h"

namespace lockstep {

// One source of a blend, as it is to be read from now on.
struct WantedSource {
  std::string name;
  std::vector<int64_t> files;  // indices into the run's known files
  int64_t seq_len = 0;
  bool shuffle = false;
  uint64_t seed = 0;
  std::optional<DocumentRule> packs;
};

// Gives each source the cursor that was its own, under any name, or else a new one that leaves out
// what the others have read of its files in this epoch. Returns a note for the user on each cursor
// that is new to a run in progress.
std::vector<std::string> Adopt(const std::vector<WantedSource>& sources,
                               const std::vector<KnownFile>& known, Cursors& cursors);

// The tokens that each source has given, under its latest name.
std::vector<std::pair<std::string, int64_t>> TokensBySource(const Cursors& cursors);

}  // namespace lockstep
