#pragma once

#include <vector>

#include "data/cursor.h"
#include "data/known_file.h"

// A cursor's layout, file by file.
namespace lockstep {

struct PlacedFile {
  int64_t file = 0;   // among the run's known ones
  int64_t start = 0;  // in the layout
};

struct FileLayout {
  static FileLayout Expand(const std::vector<FileRange>& ranges,
                           const std::vector<KnownFile>& known);
  std::vector<FileRange> Compress(const std::vector<KnownFile>& known) const;

  // Puts a file at the end, after a gap.
  void Add(int64_t file, int64_t gap, const std::vector<KnownFile>& known) {
    files.push_back({file, size + gap});
    size += gap + known[file].tokens;
  }
  // The last token is only a target.
  int64_t Windows(int64_t seq_len) const { return (size - 1) / seq_len; }

  std::vector<PlacedFile> files;
  int64_t size = 0;  // tokens, with the gaps
};

}  // namespace lockstep
