#include "checkpoint/index.h"

#include <absl/strings/str_format.h>

#include <map>

#include "checkpoint/hdf5.h"
#include "checkpoint/shard.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "core/json.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TokensRead, source, fingerprint, tokens)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Array, name, shape)

namespace {

constexpr int64_t kSealBytes = 512;

// The file's user block. It stays the same in every format.
std::string SealOf(std::string_view file) {
  std::string seal =
      absl::StrFormat("lockstep checkpoint %016x\n", Checksum(file.substr(kSealBytes)));
  seal.resize(kSealBytes);
  return seal;
}

void Write(hid_t file, const Manifest& m, const std::vector<CatalogTable>& tables) {
  hdf5::WriteAttribute(file, "format", kCheckpointFormat);
  hdf5::WriteAttribute(file, "version", m.version);
  hdf5::WriteAttribute(file, "step", m.progress.step);
  hdf5::WriteAttribute(file, "tokens", m.progress.tokens);
  hdf5::WriteAttribute(file, "settings", m.settings);
  hdf5::WriteAttribute(file, "cursors", Dump(Json(m.progress.cursors)));
  hdf5::WriteAttribute(file, "arrays", Json(m.arrays).dump());
  if (!m.history.empty())
    hdf5::WriteDataset(file, "history", H5T_NATIVE_UINT8, {m.history.size()}, m.history.data());
  hdf5::WriteTable(file, "tables", tables);
  for (const auto& [name, bytes] : m.files) {
    hdf5::WriteDataset(file, "files/" + name, H5T_NATIVE_UINT8, {bytes.size()}, bytes.data());
  }
  for (size_t i = 0; i < m.arrays.size(); ++i)
    hdf5::LinkToOtherFile(file, m.arrays[i].name, CatalogName(tables[i].catalog.number));
}

Manifest Read(hid_t file) {
  Manifest m = {
      .version = hdf5::TextAttribute(file, "version"),
      .progress = {hdf5::IntegerAttribute(file, "step"), hdf5::IntegerAttribute(file, "tokens")},
      .settings = hdf5::TextAttribute(file, "settings")};
  Json::parse(hdf5::TextAttribute(file, "cursors")).get_to(m.progress.cursors);
  Json::parse(hdf5::TextAttribute(file, "arrays")).get_to(m.arrays);
  for (const std::string& name : hdf5::Members(file, "files")) {
    m.files[name] = hdf5::ReadDataset(file, "files/" + name, H5T_NATIVE_UINT8);
  }
  if (H5Lexists(file, "history", H5P_DEFAULT) > 0)
    m.history = hdf5::ReadDataset(file, "history", H5T_NATIVE_UINT8);
  return m;
}

bool MakesSense(const Manifest& m) {
  return m.progress.step >= 0 && m.progress.tokens >= 0 && m.files.contains("config.json") &&
         std::ranges::all_of(m.progress.cursors,
                             [](const TokensRead& c) { return c.tokens >= 0; }) &&
         std::ranges::all_of(m.arrays, &Array::IsSound);
}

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

// Format 1 has no catalogs: its index lists every shard and block. Null if those lists contradict
// the arrays or each other.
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

}  // namespace

Status WriteIndex(const std::string& folder, const Manifest& manifest,
                  std::vector<CatalogTable> tables) {
  std::ranges::sort(tables, {}, &CatalogTable::number);
  for (int64_t i = 0; const Array& array : manifest.arrays) {
    if (!array.IsSound()) return Failure("no checkpoint can hold the shape of ", array.name);
    if (i == std::ssize(tables) || tables[i].number != i)
      return Failure("no rank writes ", array.name);
    ++i;
  }
  const std::string path = IndexPath(folder);
  LS_TRY(hdf5::Create(path, kSealBytes, [&](hid_t file) { Write(file, manifest, tables); }));
  LS_ASSIGN(File file, File::Open(path, File::kWrite));
  LS_ASSIGN(const std::string bytes, file.ReadAll());
  LS_TRY(file.WriteAt(0, SealOf(bytes).data(), kSealBytes));
  return file.Close();
}

StatusOr<Index> ParseIndex(std::string_view bytes, const std::string& folder) {
  const std::string path = IndexPath(folder);
  if (bytes.size() <= kSealBytes || !bytes.starts_with(SealOf(bytes))) {
    return Damaged(path, " does not match its checksum");
  }
  Index index;
  LS_TRY(hdf5::Parse(bytes, path, [&](hid_t file) {
    index.format = hdf5::IntegerAttribute(file, "format");
    if (!InRange(index.format, 1, kCheckpointFormat)) return;
    index.manifest = Read(file);
    if (!MakesSense(index.manifest)) return;
    const std::vector<Array>& arrays = index.manifest.arrays;
    index.blocks = index.format == 1 ? MapOfFormat1(file, folder, arrays)
                                     : MapOfCatalogs(folder, arrays,
                                                     hdf5::ReadTable<CatalogTable>(file, "tables"));
  }));
  if (index.format > kCheckpointFormat) {
    return BadInput(path, " has format ", index.format, ", and this Lockstep reads up to ",
                    kCheckpointFormat, "; use a newer one");
  }
  if (!index.blocks) return Contradictory(path);
  return index;
}

}  // namespace lockstep
