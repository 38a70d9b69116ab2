#pragma once

#include <vector>

#include "data/cursor.h"
#include "data/known_file.h"

// A cursor's layout, file by file.
namespace lockstep {

// A stream has only whole windows, and its last token is only a target.
inline int64_t WindowsIn(int64_t tokens, int64_t seq_len, bool packed) {
  return (tokens - 1) / seq_len + (packed ? 1 : 0);
}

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
  int64_t Windows(const Cursor& c) const { return WindowsIn(size, c.seq_len, c.packs.has_value()); }

  std::vector<PlacedFile> files;
  int64_t size = 0;  // tokens, with the gaps
};

}  // namespace lockstep
