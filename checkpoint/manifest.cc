#include "checkpoint/manifest.h"

#include <absl/strings/str_format.h>

namespace lockstep {

std::vector<int64_t> Block::TilesOf(const Rectangle& wanted) const {
  std::vector<int64_t> indices;
  const Rectangle both = place.Meet(wanted);
  if (both.size() == 0) return indices;
  const int64_t top = both.first_row - place.first_row;
  const int64_t left = both.first_col - place.first_col;
  for (int64_t row = top / tile_rows; row * tile_rows < top + both.rows; ++row) {
    for (int64_t col = left / tile_cols; col * tile_cols < left + both.cols; ++col) {
      indices.push_back(row * tiles_across() + col);
    }
  }
  return indices;
}

std::string ShardName(int64_t number) { return absl::StrFormat("shard-%05d.h5", number); }

std::string DatasetName(const Block& block) {
  return absl::StrFormat("%d-%d-%d", block.array, block.place.first_row, block.place.first_col);
}

}  // namespace lockstep
