#include "checkpoint/checkpoint.h"

#include "checkpoint/shard.h"

namespace lockstep {

StatusOr<Checkpoint> Checkpoint::Open(const std::string& folder) {
  Pin pin(folder);
  LS_ASSIGN(const std::string index, ReadBytes(IndexPath(folder)));
  return Parse(folder, std::move(pin), index, 0, 1);
}

StatusOr<Checkpoint> Checkpoint::Open(const std::string& folder, const World& world) {
  Pin pin = world.is_root() ? Pin(folder) : Pin();
  LS_ASSIGN(const std::string index, world.FromRoot([&] { return ReadBytes(IndexPath(folder)); }));
  return world.Agree(Parse(folder, std::move(pin), index, world.rank(), world.size()));
}

StatusOr<Manifest> Checkpoint::ReadManifest(const std::string& folder) {
  LS_ASSIGN(const std::string bytes, ReadBytes(IndexPath(folder)));
  LS_ASSIGN(Index index, ParseIndex(bytes, folder));
  return std::move(index.manifest);
}

StatusOr<Checkpoint> Checkpoint::Parse(const std::string& folder, Pin pin, std::string_view index,
                                       int part, int parts) {
  Checkpoint checkpoint;
  checkpoint.folder_ = folder;
  checkpoint.pin_ = std::move(pin);
  LS_ASSIGN(checkpoint.index_, ParseIndex(index, folder));
  LS_ASSIGN(checkpoint.shards_, checkpoint.index_.blocks->CheckFiles(part, parts));
  for (int64_t i = 0; const Array& array : checkpoint.manifest().arrays)
    checkpoint.numbers_[array.name] = i++;
  return checkpoint;
}

const Array* Checkpoint::FindArray(const std::string& name) const {
  return numbers_.contains(name) ? &manifest().arrays[numbers_.at(name)] : nullptr;
}

Status Checkpoint::Read(const std::string& array, const Window& to) {
  const Array* saved = FindArray(array);
  if (saved == nullptr) return BadInput("the checkpoint ", folder_, " holds no ", array);
  if (saved->whole().Meet(to.place).size() < to.place.size()) {
    return BadInput(array, " of ", folder_, " has the shape ", Join(saved->shape, " x "),
                    ", which is not this job's");
  }
  LS_ASSIGN(const auto blocks, index_.blocks->Find(numbers_.at(array), to.place));
  if (ElementsIn(blocks, to.place) != to.place.size())
    return Damaged(folder_, " does not hold each element of ", array, " once");
  for (const Block& block : blocks) {
    LS_ASSIGN(const int64_t bytes, ReadBlock(folder_, block, to));
    bytes_read_ += bytes;
  }
  return OkStatus();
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
