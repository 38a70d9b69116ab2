#include "checkpoint/format_1.h"

#include <map>

#include "checkpoint/shard.h"

namespace lockstep {
namespace {

struct Format1Shard {
  int64_t number;
  int64_t bytes;
  uint64_t checksum;
};

struct Format1Map : BlockMap {
  StatusOr<std::vector<Shard>> CheckFiles(int part, int parts) const override {
    std::vector<Shard> checked;
    for (size_t i = part; i < shards.size(); i += parts) {
      const auto& [number, bytes, checksum] = shards[i];
      LS_ASSIGN(const File file, OpenOfSize(folder + "/" + ShardName(number), bytes));
      LS_TRY(CheckFrame(file, extents.at(number), checksum));
      checked.push_back({number, bytes, checksum});
    }
    return checked;
  }

  StatusOr<std::vector<Block>> Find(int64_t array, const Rectangle& wanted) const override {
    std::vector<Block> found;
    std::ranges::copy_if(by_array[array], std::back_inserter(found),
                         [&](const Block& b) { return b.place.Meet(wanted).size() > 0; });
    return found;
  }

  std::string folder;
  std::vector<Format1Shard> shards;
  std::map<int64_t, std::vector<Extent>> extents;  // by shard
  std::vector<std::vector<Block>> by_array;
};

}  // namespace

std::unique_ptr<BlockMap> MapOfFormat1(hid_t index, const std::string& folder,
                                       const std::vector<Array>& arrays) {
  auto map = std::make_unique<Format1Map>();
  map->folder = folder;
  map->shards = hdf5::ReadTable<Format1Shard>(index, "shards");
  for (const Format1Shard& shard : map->shards) map->extents[shard.number] = {};
  map->by_array.resize(arrays.size());
  for (const Block& block : hdf5::ReadTable<Block>(index, "blocks")) {
    if (!InRange(block.array, 0, std::ssize(arrays) - 1) || !map->extents.contains(block.shard) ||
        !arrays[block.array].whole().Contains(block.place) || !block.IsSound())
      return nullptr;
    map->extents[block.shard].push_back(block.extent());
    map->by_array[block.array].push_back(block);
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (ElementsIn(map->by_array[i], arrays[i].whole()) != arrays[i].whole().size()) return nullptr;
  }
  return map;
}

}  // namespace lockstep
