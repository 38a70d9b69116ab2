#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/window.h"
#include "config/settings.h"
#include "core/portable.h"
#include "core/status.h"

// What a checkpoint holds. docs/checkpoint-format.md specifies the files.
namespace lockstep {

inline constexpr int kCheckpointFormat = 2;
inline constexpr int64_t kMaxFileBytes = int64_t{1} << 60;
inline constexpr std::string_view kWeightsGroup = "weights/";

// How much a run has read of one source of data.
struct TokensRead {
  std::string source;
  uint64_t fingerprint = 0;
  int64_t tokens = 0;
};

struct Progress {
  int64_t step = 0;  // the last that is done
  int64_t tokens = 0;
  std::vector<TokensRead> cursors;
};

// A whole tensor of f32: weights/NAME, in the shape that Hugging Face stores, or
// optimizer/NAME/SLOT, in any shape.
struct Array {
  // The array as a matrix, in the order of its elements: the last dimension gives the columns, and
  // all others fold into the rows. A vector is one column.
  Rectangle whole() const;
  // Whether it has 1 to 4 dimensions, and sizes that the format allows.
  bool IsSound() const;
  bool is_weights() const { return name.starts_with(kWeightsGroup); }
  std::string weights_name() const { return name.substr(kWeightsGroup.size()); }

  std::string name;
  std::vector<int64_t> shape;
};

// A run of a file's bytes.
struct Extent {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// The part of an Array that one shard holds, as tiles of equal size, row after row of them. Each
// tile has a checksum, so that a reader need take little more than it wants.
struct Block {
  int64_t tiles_across() const { return CeilDiv(place.cols, tile_cols); }
  int64_t tiles() const { return CeilDiv(place.rows, tile_rows) * tiles_across(); }
  int64_t tile_bytes() const { return tile_rows * tile_cols * int64_t{sizeof(float)}; }
  Extent extent() const { return {offset, tiles() * tile_bytes()}; }
  // Whether its tiles and offsets are safe to compute with, given a `place` within a sound Array.
  bool IsSound() const;
  // Without the padding of a tile at the edge.
  Window Tile(int64_t index, float* values) const {
    const Rectangle padded = {place.first_row + index / tiles_across() * tile_rows,
                              place.first_col + index % tiles_across() * tile_cols, tile_rows,
                              tile_cols};
    return {padded.Meet(place), values, tile_cols, 1};
  }
  // The tiles that meet `wanted`, in order.
  std::vector<int64_t> TilesOf(const Rectangle& wanted) const;

  int64_t array = 0;
  int64_t shard = 0;
  Rectangle place;
  int64_t tile_rows = 0;
  int64_t tile_cols = 0;
  int64_t offset = 0;  // in the shard, of the first tile
  int64_t checksums_offset = 0;
};

// How many elements of `wanted` the blocks hold.
int64_t ElementsIn(std::span<const Block> blocks, const Rectangle& wanted);

struct Shard {
  int64_t number = 0;  // the rank that wrote it
  int64_t bytes = 0;
  uint64_t checksum = 0;       // of all but the tiles
  int64_t extents_offset = 0;  // of its own list of each block's Extent
  int64_t blocks = 0;
};

// Knows a saved checkpoint's files, and where in them each block lies.
class BlockMap {
 public:
  virtual ~BlockMap() = default;

  // Checks one of `parts` equal shares of the files: their sizes, and every byte outside the tiles.
  // Returns the shards among them.
  virtual StatusOr<std::vector<Shard>> CheckFiles(int part, int parts) const = 0;
  // The blocks of an array that meet `wanted`. Each fits the array.
  virtual StatusOr<std::vector<Block>> Find(int64_t array, const Rectangle& wanted) const = 0;
};

// What the index tells of the run and the model.
struct Manifest {
  std::string version;  // of Lockstep
  Progress progress;
  std::string settings;                      // as TOML
  std::map<std::string, std::string> files;  // config.json and the tokenizer's
  std::string history;                       // as JSON; empty in a checkpoint of Lockstep 0.1
  std::vector<Array> arrays;
};

// The settings that a checkpoint was saved with. Errors start with `source`.
StatusOr<Settings> ParseSavedSettings(const Manifest& manifest, const std::string& source);

// The error for a file whose checksum holds, and whose contents make no sense.
inline Status Contradictory(const std::string& path) {
  return Damaged(path, " contradicts itself");
}

inline constexpr const char* kIndexName = "index.h5";
inline std::string IndexPath(const std::string& folder) { return folder + "/" + kIndexName; }
std::string ShardName(int64_t number);
std::string CatalogName(int64_t number);
// The name of a block in its shard.
std::string DatasetName(const Block& block);

}  // namespace lockstep
