#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/window.h"
#include "core/portable.h"

// What a checkpoint's index holds. docs/checkpoint-format.md specifies the files.
namespace lockstep {

inline constexpr int kCheckpointFormat = 1;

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

// A whole tensor of f32, such as weights/NAME, in the shape that Hugging Face stores.
struct Array {
  Rectangle whole() const { return {0, 0, shape[0], shape.size() == 1 ? 1 : shape[1]}; }

  std::string name;
  std::vector<int64_t> shape;
};

// The part of an Array that one shard holds, as tiles of equal size, row after row of them. Each
// tile has a checksum, so that a reader need take little more than it wants.
struct Block {
  int64_t tiles_across() const { return CeilDiv(place.cols, tile_cols); }
  int64_t tiles() const { return CeilDiv(place.rows, tile_rows) * tiles_across(); }
  int64_t tile_bytes() const { return tile_rows * tile_cols * int64_t{sizeof(float)}; }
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

struct Shard {
  int64_t number = 0;
  int64_t bytes = 0;
  uint64_t checksum = 0;  // of all but the tiles
};

struct Manifest {
  std::string version;  // of Lockstep
  Progress progress;
  std::string settings;                      // as TOML
  std::map<std::string, std::string> files;  // config.json and the tokenizer's
  std::string history;                       // as JSON; empty in a checkpoint of Lockstep 0.1
  std::vector<Array> arrays;
  std::vector<Shard> shards;
  std::vector<Block> blocks;  // in the order of their shards and offsets
};

inline constexpr std::string_view kWeightsGroup = "weights/";
inline constexpr const char* kIndexName = "index.h5";
std::string ShardName(int64_t number);
// In its shard.
std::string DatasetName(const Block& block);

}  // namespace lockstep
