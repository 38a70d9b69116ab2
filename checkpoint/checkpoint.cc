#include "checkpoint/checkpoint.h"

#include "checkpoint/index.h"
#include "checkpoint/shard.h"

namespace lockstep {
namespace {

StatusOr<std::string> IndexBytes(const std::string& folder) {
  LS_ASSIGN(const File file, File::Open(folder + "/" + kIndexName, File::kRead));
  return file.ReadAll();
}

}  // namespace

StatusOr<Checkpoint> Checkpoint::Open(const std::string& folder) {
  Pin pin(folder);
  LS_ASSIGN(const std::string index, IndexBytes(folder));
  return Parse(folder, std::move(pin), index, 0, 1);
}

StatusOr<Checkpoint> Checkpoint::Open(const std::string& folder, const World& world) {
  Pin pin = world.is_root() ? Pin(folder) : Pin();
  LS_ASSIGN(const std::string index, world.FromRoot([&] { return IndexBytes(folder); }));
  return world.Agree(Parse(folder, std::move(pin), index, world.rank(), world.size()));
}

StatusOr<Manifest> Checkpoint::ReadManifest(const std::string& folder) {
  LS_ASSIGN(const std::string index, IndexBytes(folder));
  return ParseIndex(index, folder + "/" + kIndexName);
}

StatusOr<Checkpoint> Checkpoint::Parse(const std::string& folder, Pin pin, std::string_view index,
                                       int part, int parts) {
  Checkpoint checkpoint;
  checkpoint.folder_ = folder;
  checkpoint.pin_ = std::move(pin);
  LS_ASSIGN(checkpoint.manifest_, ParseIndex(index, folder + "/" + kIndexName));
  const Manifest& m = checkpoint.manifest_;
  for (size_t i = part; i < m.shards.size(); i += parts) {
    const auto first = std::ranges::lower_bound(m.blocks, m.shards[i].number, {}, &Block::shard);
    const auto end = std::ranges::upper_bound(m.blocks, m.shards[i].number, {}, &Block::shard);
    LS_TRY(CheckShard(folder, m.shards[i], {first, end}));
  }
  for (const Block& block : m.blocks) checkpoint.blocks_.emplace(m.arrays[block.array].name, block);
  return checkpoint;
}

Status Checkpoint::Read(const std::string& array, const Window& to) {
  int64_t filled = 0;
  for (auto [at, end] = blocks_.equal_range(array); at != end; ++at) {
    LS_ASSIGN(const int64_t bytes, ReadBlock(folder_, at->second, to));
    bytes_read_ += bytes;
    filled += at->second.place.Meet(to.place).size();
  }
  if (filled == to.place.size()) return OkStatus();
  return Damaged(folder_, "/", kIndexName, " does not hold each element of ", array, " once");
}

Status Checkpoint::Scan(const Array& array,
                        const std::function<void(std::span<const float>)>& take) {
  const Rectangle whole = array.whole();
  const int64_t rows = CeilDiv(kBandSize, whole.cols);
  std::vector<float> values;
  for (int64_t row = 0; row < whole.rows; row += rows) {
    const Rectangle band = whole.Meet({row, 0, rows, whole.cols});
    values.resize(band.size());
    LS_TRY(Read(array.name, Window::Dense(band, values.data())));
    take(values);
  }
  return OkStatus();
}

}  // namespace lockstep
