#pragma once

#include <vector>

#include "checkpoint/manifest.h"
#include "core/status.h"

namespace lockstep {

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

}  // namespace lockstep
