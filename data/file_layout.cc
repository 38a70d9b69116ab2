#include "data/file_layout.h"

namespace lockstep {

FileLayout FileLayout::Expand(const std::vector<FileRange>& ranges,
                              const std::vector<KnownFile>& known) {
  FileLayout layout;
  for (const FileRange& range : ranges) {
    layout.size += range.gap;
    for (int64_t i = 0; i < range.count; ++i) layout.Add(range.first + i, 0, known);
  }
  return layout;
}

std::vector<FileRange> FileLayout::Compress(const std::vector<KnownFile>& known) const {
  std::vector<FileRange> ranges;
  int64_t end = 0;
  for (const auto& [file, start] : files) {
    if (ranges.empty() || start > end || file != ranges.back().first + ranges.back().count)
      ranges.push_back({start - end, file});
    ++ranges.back().count;
    end = start + known[file].tokens;
  }
  if (size > end) ranges.push_back({size - end});
  return ranges;
}

}  // namespace lockstep
