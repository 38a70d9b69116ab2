#pragma once

#include <span>

#include "checkpoint/hdf5.h"
#include "checkpoint/manifest.h"
#include "core/io/disk.h"

// A shard is an HDF5 file with a chunked dataset for each Block. HDF5 only lays the file out: the
// tiles are written and read at their offsets, so that no damage ever reaches the library.
namespace lockstep {

// A block with tiles that suit its size, and no place in a shard yet.
Block NewBlock(int64_t array, const Rectangle& place);

// The shape of a block's dataset, given its array's number of dimensions.
hdf5::Shape DatasetShape(const Block& block, size_t dimensions);

class ShardWriter {
 public:
  static StatusOr<ShardWriter> Create(const std::string& folder, int64_t number,
                                      const std::vector<Array>& arrays, std::vector<Block> blocks);

  // The blocks, with their offsets.
  const std::vector<Block>& blocks() const { return blocks_; }

  // `values` covers whole tiles of one of blocks().
  Status Write(const Block& block, const Window& values);
  // Returns once all is on the disk.
  StatusOr<Shard> Close();

 private:
  ShardWriter(File file, const Shard& shard, std::vector<Block> blocks, int64_t tiles)
      : file_(std::move(file)), shard_(shard), blocks_(std::move(blocks)), checksums_(tiles) {}
  Status Flush();

  File file_;
  Shard shard_;
  std::vector<Block> blocks_;
  std::vector<uint64_t> checksums_;
  std::vector<float> pending_;  // neighbouring tiles
  int64_t pending_offset_ = 0;
  int64_t unsynced_bytes_ = 0;
};

// A file's frame is every byte outside the extents of its tiles, which are in order.
StatusOr<uint64_t> FrameChecksum(const File& file, std::span<const Extent> tiles);
Status CheckFrame(const File& file, std::span<const Extent> tiles, uint64_t checksum);
// Opens a file to read, if it still has the size that it was written with.
StatusOr<File> OpenOfSize(const std::string& path, int64_t bytes);
// Checks the size and the frame.
Status CheckShard(const std::string& folder, const Shard& shard);

// Fills what the block has of `to`, from checked tiles. Returns the bytes that it read.
StatusOr<int64_t> ReadBlock(const std::string& folder, const Block& block, const Window& to);

}  // namespace lockstep
