#include "checkpoint/shard.h"

#include <stdexcept>

#include "core/check.h"
#include "core/hash.h"

namespace lockstep {
namespace {

using hdf5::Check;
using hdf5::Id;

constexpr int64_t kTileSize = 1 << 15;  // elements
constexpr int64_t kTileCols = 256;
constexpr int64_t kWriteBytes = 1 << 20;
constexpr int64_t kSyncBytes = 32 << 20;
constexpr int64_t kFrameRunBytes = 1 << 20;

// The least length with which as few runs cover `extent` as with `most`.
int64_t EvenRun(int64_t extent, int64_t most) { return CeilDiv(extent, CeilDiv(extent, most)); }

uint64_t ChecksumOf(const float* tile, const Block& block) {
  return Checksum({reinterpret_cast<const char*>(tile), static_cast<size_t>(block.tile_bytes())});
}

// Space is taken at once and not filled, and so the chunks lie in order, without an index.
Id Unfilled() {
  Id options = H5Pcreate(H5P_DATASET_CREATE);
  Check(H5Pset_alloc_time(options, H5D_ALLOC_TIME_EARLY));
  Check(H5Pset_fill_time(options, H5D_FILL_TIME_NEVER));
  return options;
}

int64_t AddDataset(hid_t file, const Block& block, size_t dimensions) {
  const hdf5::Shape shape = DatasetShape(block, dimensions);
  const hdf5::Shape tile = {static_cast<hsize_t>(block.tile_rows),
                            static_cast<hsize_t>(block.tile_cols)};
  const Id options = Unfilled();
  Check(H5Pset_chunk(options, static_cast<int>(shape.size()), tile.data()));
  const Id dataset =
      hdf5::NewDataset(file, DatasetName(block), H5T_IEEE_F32LE, hdf5::Space(shape), options);
  const auto offset_of = [&](int64_t index) {
    const Rectangle at = block.Tile(index, nullptr).place;
    const hdf5::Shape corner = {static_cast<hsize_t>(at.first_row - block.place.first_row),
                                static_cast<hsize_t>(at.first_col - block.place.first_col)};
    unsigned filters = 0;
    haddr_t address = 0;
    hsize_t bytes = 0;
    Check(H5Dget_chunk_info_by_coord(dataset, corner.data(), &filters, &address, &bytes));
    return static_cast<int64_t>(address);
  };
  const int64_t first = offset_of(0);
  if (offset_of(block.tiles() - 1) != first + (block.tiles() - 1) * block.tile_bytes()) {
    throw std::runtime_error("this version of HDF5 does not lay chunks out in order");
  }
  return first;
}

std::vector<Extent> ExtentsOf(const std::vector<Block>& blocks) {
  std::vector<Extent> extents(blocks.size());
  std::ranges::transform(blocks, extents.begin(), &Block::extent);
  std::ranges::sort(extents, {}, &Extent::offset);
  return extents;
}

}  // namespace

hdf5::Shape DatasetShape(const Block& block, size_t dimensions) {
  const auto rows = static_cast<hsize_t>(block.place.rows);
  return dimensions == 1 ? hdf5::Shape{rows}
                         : hdf5::Shape{rows, static_cast<hsize_t>(block.place.cols)};
}

Block NewBlock(int64_t array, const Rectangle& place) {
  const int64_t cols = EvenRun(place.cols, std::max(kTileCols, kTileSize / place.rows));
  return {.array = array,
          .place = place,
          .tile_rows = EvenRun(place.rows, kTileSize / cols),
          .tile_cols = cols};
}

StatusOr<ShardWriter> ShardWriter::Create(const std::string& folder, int64_t number,
                                          const std::vector<Array>& arrays,
                                          std::vector<Block> blocks) {
  const std::string path = folder + "/" + ShardName(number);
  Shard shard = {.number = number, .blocks = std::ssize(blocks)};
  int64_t tiles = 0;
  for (const Block& block : blocks) tiles += block.tiles();
  LS_TRY(hdf5::Create(path, 0, [&](hid_t file) {
    const Id checksums = hdf5::NewDataset(file, "checksums", H5T_STD_U64LE,
                                          hdf5::Space({static_cast<hsize_t>(tiles)}), Unfilled());
    auto next = static_cast<int64_t>(H5Dget_offset(checksums));
    for (Block& block : blocks) {
      block.shard = number;
      block.offset = AddDataset(file, block, arrays[block.array].shape.size());
      block.checksums_offset = std::exchange(next, next + 8 * block.tiles());
    }
    shard.extents_offset = hdf5::WriteTable(file, "extents", ExtentsOf(blocks));
  }));
  LS_ASSIGN(File file, File::Open(path, File::kWrite));
  return ShardWriter(std::move(file), shard, std::move(blocks), tiles);
}

Status ShardWriter::Write(const Block& block, const Window& values) {
  const int64_t size = block.tile_rows * block.tile_cols;
  for (const int64_t index : block.TilesOf(values.place)) {
    const int64_t offset = block.offset + index * block.tile_bytes();
    const int64_t pending_bytes = 4 * std::ssize(pending_);
    if (offset != pending_offset_ + pending_bytes || pending_bytes >= kWriteBytes) {
      LS_TRY(Flush());
      pending_offset_ = offset;
    }
    pending_.resize(pending_.size() + size);
    const Window tile = block.Tile(index, &pending_.end()[-size]);
    LS_CHECK(tile.Fill(values) == tile.place.size());
    checksums_[(block.checksums_offset - blocks_[0].checksums_offset) / 8 + index] =
        ChecksumOf(tile.values, block);
  }
  return OkStatus();
}

Status ShardWriter::Flush() {
  LS_TRY(file_.WriteAt(pending_offset_, pending_.data(), 4 * std::ssize(pending_)));
  unsynced_bytes_ += 4 * std::ssize(pending_);
  pending_.clear();
  if (unsynced_bytes_ >= kSyncBytes) {
    file_.StartSync();
    unsynced_bytes_ = 0;
  }
  return OkStatus();
}

StatusOr<Shard> ShardWriter::Close() {
  LS_TRY(Flush());
  LS_TRY(file_.WriteAt(blocks_[0].checksums_offset, checksums_.data(), 8 * std::ssize(checksums_)));
  LS_ASSIGN(shard_.checksum, FrameChecksum(file_, ExtentsOf(blocks_)));
  shard_.bytes = file_.Size();
  LS_TRY(file_.Close());
  return shard_;
}

StatusOr<uint64_t> FrameChecksum(const File& file, std::span<const Extent> tiles) {
  const int64_t size = file.Size();
  uint64_t checksum = 0;
  int64_t at = 0;
  const auto add_up_to = [&](int64_t end) {
    for (std::string run; at < end; at += std::ssize(run)) {
      run.resize(std::min(end - at, kFrameRunBytes));
      LS_TRY(file.ReadAt(at, run.data(), std::ssize(run)));
      checksum = Checksum(run, checksum);
    }
    return OkStatus();
  };
  for (const auto& [offset, bytes] : tiles) {
    if (!InRange(offset, at, size) || !InRange(bytes, 0, size - offset))
      return Damaged(file.path(), " does not match its list of blocks");
    LS_TRY(add_up_to(offset));
    at += bytes;
  }
  LS_TRY(add_up_to(size));
  return checksum;
}

Status CheckFrame(const File& file, std::span<const Extent> tiles, uint64_t checksum) {
  LS_ASSIGN(const uint64_t found, FrameChecksum(file, tiles));
  return found == checksum ? OkStatus() : Damaged(file.path(), " does not match its checksum");
}

StatusOr<File> OpenOfSize(const std::string& path, int64_t bytes) {
  LS_ASSIGN(File file, File::Open(path, File::kRead));
  if (file.Size() == bytes) return file;
  return Damaged(path, " has ", file.Size(), " bytes, and was written with ", bytes);
}

Status CheckShard(const std::string& folder, const Shard& shard) {
  LS_ASSIGN(const File file, OpenOfSize(folder + "/" + ShardName(shard.number), shard.bytes));
  constexpr int64_t kRowBytes = sizeof(Extent);
  if (!InRange(shard.extents_offset, 0, shard.bytes) ||
      !InRange(shard.blocks, 0, shard.bytes / kRowBytes))
    return Damaged(file.path(), " does not match its list of blocks");
  std::vector<Extent> tiles(shard.blocks);
  LS_TRY(file.ReadAt(shard.extents_offset, tiles.data(), shard.blocks * kRowBytes));
  return CheckFrame(file, tiles, shard.checksum);
}

StatusOr<int64_t> ReadBlock(const std::string& folder, const Block& block, const Window& to) {
  LS_ASSIGN(const File file, File::Open(folder + "/" + ShardName(block.shard), File::kRead));
  if (block.offset + block.extent().bytes > file.Size())
    return Damaged(file.path(), " is cut short");
  const std::vector<int64_t> indices = block.TilesOf(to.place);
  if (indices.empty()) return 0;
  std::vector<uint64_t> checksums(indices.back() - indices[0] + 1);
  LS_TRY(file.ReadAt(block.checksums_offset + 8 * indices[0], checksums.data(),
                     8 * std::ssize(checksums)));
  std::vector<float> tile(block.tile_rows * block.tile_cols);
  for (const int64_t index : indices) {
    const int64_t offset = block.offset + index * block.tile_bytes();
    LS_TRY(file.ReadAt(offset, tile.data(), block.tile_bytes()));
    if (ChecksumOf(tile.data(), block) != checksums[index - indices[0]]) {
      return Damaged(file.path(), " does not match its checksum, in the ", block.tile_bytes(),
                     " bytes from offset ", offset);
    }
    to.Fill(block.Tile(index, tile.data()));
  }
  return std::ssize(indices) * block.tile_bytes();
}

}  // namespace lockstep
