#include "checkpoint/manifest.h"

#include <absl/strings/str_format.h>

#include <numeric>

#include "config/read_settings.h"

namespace lockstep {

Rectangle Array::whole() const {
  if (shape.size() == 1) return {0, 0, shape[0], 1};
  return {0, 0, std::reduce(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies()),
          shape.back()};
}

bool Array::IsSound() const {
  int64_t room = int64_t{1} << 40;  // elements
  for (const int64_t size : shape) room = InRange(size, 1, 1 << 30) ? room / size : 0;
  return InRange(std::ssize(shape), 1, 4) && room > 0;
}

bool Block::IsSound() const {
  constexpr int64_t kMaxTileSize = 1 << 20;
  return InRange(tile_rows, 1, place.rows) &&
         InRange(tile_cols, 1, std::min(place.cols, kMaxTileSize / tile_rows)) &&
         InRange(offset, 0, kMaxFileBytes) && InRange(checksums_offset, 0, kMaxFileBytes);
}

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

int64_t ElementsIn(std::span<const Block> blocks, const Rectangle& wanted) {
  int64_t count = 0;
  for (const Block& block : blocks) count += block.place.Meet(wanted).size();
  return count;
}

StatusOr<Settings> ParseSavedSettings(const Manifest& manifest, const std::string& source) {
  Settings settings;
  LS_TRY(ReadKeys(Keys(settings), manifest.settings, source));
  return settings;
}

std::string CatalogName(int64_t number) { return absl::StrFormat("catalog-%05d.h5", number); }

std::string ShardName(int64_t number) { return absl::StrFormat("shard-%05d.h5", number); }

std::string DatasetName(const Block& block) {
  return absl::StrFormat("%d-%d-%d", block.array, block.place.first_row, block.place.first_col);
}

}  // namespace lockstep
