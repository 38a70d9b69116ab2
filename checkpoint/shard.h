#pragma once

#include <span>

#include "checkpoint/manifest.h"
#include "core/io/disk.h"

// A shard is an HDF5 file with a chunked dataset for each Block. HDF5 only lays the file out: the
// tiles are written and read at their offsets, so that no damage ever reaches the library.
namespace lockstep {

// A block with tiles that suit its size, and no place in a shard yet.
Block NewBlock(int64_t array, const Rectangle& place);

class ShardWriter {
 public:
  static StatusOr<ShardWriter> Create(const std::string& folder, int64_t number,
                                      const std::vector<Array>& arrays, std::vector<Block> blocks);

  // With their offsets.
  const std::vector<Block>& blocks() const { return blocks_; }

  // `values` covers whole tiles of one of those.
  Status Write(const Block& block, const Window& values);
  // Returns once all is on the disk.
  StatusOr<Shard> Close();

 private:
  ShardWriter(File file, std::vector<Block> blocks, int64_t tiles)
      : file_(std::move(file)), blocks_(std::move(blocks)), checksums_(tiles) {}
  Status Flush();

  File file_;
  std::vector<Block> blocks_;
  std::vector<uint64_t> checksums_;
  std::vector<float> pending_;  // neighbouring tiles
  int64_t pending_offset_ = 0;
  int64_t unsynced_bytes_ = 0;
};

// Checks the size, and every byte that is in no tile. `blocks` are the shard's own.
Status CheckShard(const std::string& folder, const Shard& shard, std::span<const Block> blocks);

// Fills what the block has of `to`, from checked tiles. Returns the bytes that it read.
StatusOr<int64_t> ReadBlock(const std::string& folder, const Block& block, const Window& to);

}  // namespace lockstep
