#include "checkpoint/index.h"

#include <absl/strings/str_format.h>

#include <cmath>

#include "checkpoint/hdf5.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "core/json.h"

namespace lockstep {
namespace {

using hdf5::Check;
using hdf5::Id;

constexpr int64_t kSealBytes = 512;
constexpr int64_t kMaxExtent = int64_t{1} << 30;
constexpr int64_t kMaxTileSize = 1 << 20;

// The file's user block. It stays the same in every format.
std::string SealOf(std::string_view file) {
  std::string seal =
      absl::StrFormat("lockstep checkpoint %016x\n", Checksum(file.substr(kSealBytes)));
  seal.resize(kSealBytes);
  return seal;
}

// A struct of 64-bit integers is a row of a table.
template <class Row>
void WriteTable(hid_t file, const char* name, const std::vector<Row>& rows) {
  hdf5::WriteDataset(file, name, H5T_NATIVE_INT64, {rows.size(), sizeof(Row) / 8}, rows.data());
}

template <class Row>
std::vector<Row> ReadTable(hid_t file, const char* name) {
  const std::string bytes = hdf5::ReadDataset(file, name, H5T_NATIVE_INT64);
  std::vector<Row> rows(bytes.size() / sizeof(Row));
  std::copy_n(bytes.begin(), rows.size() * sizeof(Row), reinterpret_cast<char*>(rows.data()));
  return rows;
}

// For other readers than ours. What a missing shard held reads as NaN.
void WriteVirtual(hid_t file, const Array& array, const std::vector<const Block*>& blocks) {
  const Id space = hdf5::Space({array.shape.begin(), array.shape.end()});
  const Id options = H5Pcreate(H5P_DATASET_CREATE);
  const float missing = NAN;
  Check(H5Pset_fill_value(options, H5T_NATIVE_FLOAT, &missing));
  for (const Block* block : blocks) {
    const Rectangle& place = block->place;
    const hdf5::Shape start = {static_cast<hsize_t>(place.first_row),
                               static_cast<hsize_t>(place.first_col)};
    hdf5::Shape count = {static_cast<hsize_t>(place.rows), static_cast<hsize_t>(place.cols)};
    count.resize(array.shape.size());
    Check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    Check(H5Pset_virtual(options, space, ShardName(block->shard).c_str(),
                         DatasetName(*block).c_str(), hdf5::Space(count)));
  }
  hdf5::NewDataset(file, array.name, H5T_IEEE_F32LE, space, options);
}

void Write(hid_t file, const Manifest& m) {
  Json cursors = Json::array();
  for (const TokensRead& c : m.progress.cursors) {
    cursors.push_back({{"source", c.source}, {"fingerprint", c.fingerprint}, {"tokens", c.tokens}});
  }
  Json arrays = Json::array();
  for (const Array& array : m.arrays)
    arrays.push_back({{"name", array.name}, {"shape", array.shape}});
  hdf5::WriteAttribute(file, "format", kCheckpointFormat);
  hdf5::WriteAttribute(file, "version", m.version);
  hdf5::WriteAttribute(file, "step", m.progress.step);
  hdf5::WriteAttribute(file, "tokens", m.progress.tokens);
  hdf5::WriteAttribute(file, "settings", m.settings);
  hdf5::WriteAttribute(file, "cursors", Dump(cursors));
  hdf5::WriteAttribute(file, "arrays", arrays.dump());
  if (!m.history.empty())
    hdf5::WriteDataset(file, "history", H5T_NATIVE_UINT8, {m.history.size()}, m.history.data());
  WriteTable(file, "shards", m.shards);
  WriteTable(file, "blocks", m.blocks);
  for (const auto& [name, bytes] : m.files) {
    hdf5::WriteDataset(file, "files/" + name, H5T_NATIVE_UINT8, {bytes.size()}, bytes.data());
  }
  std::vector<std::vector<const Block*>> by_array(m.arrays.size());
  for (const Block& block : m.blocks) by_array[block.array].push_back(&block);
  for (size_t i = 0; i < m.arrays.size(); ++i) WriteVirtual(file, m.arrays[i], by_array[i]);
}

Manifest Read(hid_t file) {
  Manifest m = {
      .version = hdf5::TextAttribute(file, "version"),
      .progress = {hdf5::IntegerAttribute(file, "step"), hdf5::IntegerAttribute(file, "tokens")},
      .settings = hdf5::TextAttribute(file, "settings"),
      .shards = ReadTable<Shard>(file, "shards"),
      .blocks = ReadTable<Block>(file, "blocks")};
  for (const Json& c : Json::parse(hdf5::TextAttribute(file, "cursors"))) {
    m.progress.cursors.push_back({c.at("source"), c.at("fingerprint"), c.at("tokens")});
  }
  for (const Json& array : Json::parse(hdf5::TextAttribute(file, "arrays"))) {
    m.arrays.push_back({array.at("name"), array.at("shape")});
  }
  for (const std::string& name : hdf5::Members(file, "files")) {
    m.files[name] = hdf5::ReadDataset(file, "files/" + name, H5T_NATIVE_UINT8);
  }
  if (H5Lexists(file, "history", H5P_DEFAULT) > 0)
    m.history = hdf5::ReadDataset(file, "history", H5T_NATIVE_UINT8);
  return m;
}

bool InRange(int64_t value, int64_t least, int64_t most) { return value >= least && value <= most; }

// Readers size their buffers by the arrays, so those must be no larger than what the shards hold.
bool BlocksFillArrays(const Manifest& m) {
  std::vector<int64_t> left(m.arrays.size());
  std::ranges::transform(m.arrays, left.begin(), [](const Array& a) { return a.whole().size(); });
  for (const Block& block : m.blocks) {
    left[block.array] -= block.place.size();
    if (left[block.array] < 0) return false;
  }
  return std::ranges::count(left, 0) == std::ssize(left);
}

bool MakesSense(const Manifest& m) {
  const auto extent = [](int64_t size) { return InRange(size, 1, kMaxExtent); };
  std::map<int64_t, int64_t> bytes;  // by shard
  for (const Shard& shard : m.shards) bytes[shard.number] = shard.bytes;
  const auto array_is_sound = [&](const Array& array) {
    return InRange(std::ssize(array.shape), 1, 2) && std::ranges::all_of(array.shape, extent);
  };
  const auto block_is_sound = [&](const Block& b) {
    if (!InRange(b.array, 0, std::ssize(m.arrays) - 1) || !bytes.contains(b.shard)) return false;
    const Rectangle whole = m.arrays[b.array].whole();
    return InRange(b.place.rows, 1, whole.rows) &&
           InRange(b.place.first_row, 0, whole.rows - b.place.rows) &&
           InRange(b.place.cols, 1, whole.cols) &&
           InRange(b.place.first_col, 0, whole.cols - b.place.cols) && extent(b.tile_rows) &&
           InRange(b.tile_cols, 1, kMaxTileSize / b.tile_rows) &&
           InRange(b.offset, 0, bytes[b.shard]) &&
           b.tiles() <= (bytes[b.shard] - b.offset) / b.tile_bytes() &&
           InRange(b.checksums_offset, 0, bytes[b.shard]);
  };
  return m.progress.step >= 0 && m.progress.tokens >= 0 && m.files.contains("config.json") &&
         std::ranges::all_of(m.progress.cursors,
                             [](const TokensRead& c) { return c.tokens >= 0; }) &&
         std::ranges::all_of(m.arrays, array_is_sound) &&
         std::ranges::all_of(m.blocks, block_is_sound) && BlocksFillArrays(m) &&
         std::ranges::is_sorted(m.blocks, {},
                                [](const Block& b) { return std::pair(b.shard, b.offset); });
}

}  // namespace

Status WriteIndex(const std::string& path, const Manifest& manifest) {
  LS_TRY(hdf5::Create(path, kSealBytes, [&](hid_t file) { Write(file, manifest); }));
  LS_ASSIGN(File file, File::Open(path, File::kWrite));
  LS_ASSIGN(const std::string bytes, file.ReadAll());
  LS_TRY(file.WriteAt(0, SealOf(bytes).data(), kSealBytes));
  return file.Close();
}

StatusOr<Manifest> ParseIndex(std::string_view bytes, const std::string& path) {
  if (bytes.size() <= kSealBytes || !bytes.starts_with(SealOf(bytes))) {
    return Damaged(path, " does not match its checksum");
  }
  Manifest manifest;
  int64_t format = 0;
  LS_TRY(hdf5::Parse(bytes, path, [&](hid_t file) {
    format = hdf5::IntegerAttribute(file, "format");
    if (format == kCheckpointFormat) manifest = Read(file);
  }));
  if (format != kCheckpointFormat) {
    return BadInput(path, " has format ", format, ", and this Lockstep reads up to ",
                    kCheckpointFormat, "; use a newer one");
  }
  if (!MakesSense(manifest)) return Damaged(path, " contradicts itself");
  return manifest;
}

}  // namespace lockstep
