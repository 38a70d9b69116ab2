#include "checkpoint/catalog.h"

#include <cmath>
#include <map>

#include "checkpoint/hdf5.h"
#include "checkpoint/shard.h"
#include "core/hash.h"

namespace lockstep {
namespace {

constexpr int kRanksPerCatalog = 8;
constexpr int64_t kPageRows = 64;
constexpr int64_t kMaxPageHeight = 6;
// HDF5 holds several copies of a dataset's mappings, of kilobytes each. An array of more blocks is
// therefore made of virtual datasets in turn.
constexpr int64_t kMaxMappings = 256;

Rectangle BoundsOf(const Block& block) { return block.place; }
Rectangle BoundsOf(const Shard& shard) { return {shard.number, 0, 1, 1}; }
Rectangle BoundsOf(const CatalogPage& page) { return page.bounds; }

// Appends the rows to `pages`, and then the levels above them. Returns the root.
template <class Row>
CatalogPage AppendTree(const std::vector<Row>& rows, int64_t height, std::string& pages) {
  std::vector<CatalogPage> level;
  for (int64_t first = 0; first < std::ssize(rows); first += kPageRows) {
    const auto own = std::span(rows).subspan(first, std::min(kPageRows, std::ssize(rows) - first));
    Rectangle bounds = BoundsOf(own[0]);
    for (const Row& row : own) bounds = bounds.Hull(BoundsOf(row));
    level.push_back(
        {bounds, height, std::ssize(pages), std::ssize(own), Checksum(BytesOfRows(own))});
    pages += BytesOfRows(own);
  }
  return level.size() == 1 ? level[0] : AppendTree(level, height + 1, pages);
}

// Puts neighbours together: by rows, or by columns if the array is cut more finely that way, as a
// transposed one is.
void SortBlocks(const Rectangle& whole, std::vector<Block>& blocks) {
  int64_t rows = 0;
  int64_t cols = 0;
  for (const Block& block : blocks) {
    rows += block.place.rows;
    cols += block.place.cols;
  }
  std::ranges::sort(blocks, {}, [by_cols = rows / whole.rows > cols / whole.cols](const Block& b) {
    const Rectangle place = by_cols ? b.place.Transposed() : b.place;
    return std::pair(place.first_row, place.first_col);
  });
}

// Adds a rectangle to the selection. Where the rows fold several dimensions, a run of them is
// several boxes, of which each is as large as its start allows.
void SelectRectangle(hid_t space, const hdf5::Shape& shape, const Rectangle& place) {
  const size_t row_dimensions = std::max<size_t>(shape.size() - 1, 1);
  const hsize_t end = place.first_row + place.rows;
  for (hsize_t row = place.first_row, taken = 0; row < end; row += taken) {
    hdf5::Shape start(row_dimensions + 1, place.first_col);
    hdf5::Shape count(row_dimensions + 1, place.cols);
    taken = 1;
    for (hsize_t d = row_dimensions, stride = 1; d-- > 0; stride *= shape[d]) {
      start[d] = row / stride % shape[d];
      count[d] =
          taken == stride ? std::clamp<hsize_t>((end - row) / stride, 1, shape[d] - start[d]) : 1;
      taken *= count[d];
    }
    hdf5::Check(
        H5Sselect_hyperslab(space, H5S_SELECT_OR, start.data(), nullptr, count.data(), nullptr));
  }
}

// Shows an array whole, under its name, to other readers than ours. Neighbours among its `blocks`
// should be together. What a missing shard held reads as NaN.
void WriteVirtualDataset(hid_t file, const std::string& name, const hdf5::Shape& shape,
                         std::span<const Block> blocks) {
  const hdf5::Id options = H5Pcreate(H5P_DATASET_CREATE);
  const float missing = NAN;
  hdf5::Check(H5Pset_fill_value(options, H5T_NATIVE_FLOAT, &missing));
  int64_t run = 1;
  while (run * kMaxMappings < std::ssize(blocks)) run *= kMaxMappings;
  for (int64_t first = 0; first < std::ssize(blocks); first += run) {
    const auto part = blocks.subspan(first, std::min(run, std::ssize(blocks) - first));
    const hdf5::Id space = hdf5::Space(shape);
    hdf5::Check(H5Sselect_none(space));
    for (const Block& block : part) SelectRectangle(space, shape, block.place);
    if (run == 1) {
      hdf5::Check(H5Pset_virtual(options, space, ShardName(part[0].shard).c_str(),
                                 DatasetName(part[0]).c_str(),
                                 hdf5::Space(DatasetShape(part[0], shape.size()))));
    } else {
      const std::string source = Cat("parts/", DatasetName(part[0]), "-", run);
      WriteVirtualDataset(file, source, shape, part);
      hdf5::Check(H5Pset_virtual(options, space, ".", source.c_str(), space));
    }
  }
  hdf5::NewDataset(file, name, H5T_IEEE_F32LE, hdf5::Space(shape), options);
}

// Adds the rows below a page that meet `wanted`.
template <class Row>
Status SearchTree(const File& file, const CatalogTable& table, const CatalogPage& page,
                  const Rectangle& wanted, std::vector<Row>& found) {
  if (!InRange(page.rows, 1, kPageRows) || !InRange(page.offset, 0, kMaxFileBytes))
    return Contradictory(file.path());
  std::string bytes(page.rows * (page.height == 0 ? sizeof(Row) : sizeof(CatalogPage)), '\0');
  LS_TRY(file.ReadAt(table.catalog.pages_offset + page.offset, bytes.data(), std::ssize(bytes)));
  if (Checksum(bytes) != page.checksum) return Damaged(file.path(), " does not match its checksum");
  if (page.height == 0) {
    for (const Row& row : RowsOfBytes<Row>(bytes)) {
      if (!page.bounds.Contains(BoundsOf(row))) return Contradictory(file.path());
      if (BoundsOf(row).Meet(wanted).size() > 0) found.push_back(row);
    }
    return OkStatus();
  }
  for (const CatalogPage& child : RowsOfBytes<CatalogPage>(bytes)) {
    if (child.height != page.height - 1 || !page.bounds.Contains(child.bounds))
      return Contradictory(file.path());
    if (child.bounds.Meet(wanted).size() > 0) LS_TRY(SearchTree(file, table, child, wanted, found));
  }
  return OkStatus();
}

class Catalogs : public BlockMap {
 public:
  Catalogs(std::string folder, std::vector<CatalogTable> tables)
      : folder_(std::move(folder)), tables_(std::move(tables)) {}

  StatusOr<std::vector<Shard>> CheckFiles(int part, int parts) const override {
    const Rectangle numbers = tables_.back().root.bounds;
    const int64_t share = CeilDiv(numbers.first_row + numbers.rows, parts);
    std::map<int64_t, CatalogFile> catalogs;
    for (const CatalogTable& table : tables_) {
      if (table.catalog.number / share % parts == part)
        catalogs[table.catalog.number] = table.catalog;
    }
    for (const auto& [number, catalog] : catalogs) {
      LS_ASSIGN(const File file, OpenOfSize(PathOf(catalog), catalog.bytes));
      LS_TRY(CheckFrame(file, {}, catalog.checksum));
    }
    LS_ASSIGN(auto shards, Search<Shard>(tables_.back(), {part * share, 0, share, 1}));
    for (const Shard& shard : shards) LS_TRY(CheckShard(folder_, shard));
    return shards;
  }

  StatusOr<std::vector<Block>> Find(int64_t array, const Rectangle& wanted) const override {
    LS_ASSIGN(auto blocks, Search<Block>(tables_[array], wanted));
    if (std::ranges::all_of(blocks, &Block::IsSound)) return blocks;
    return Contradictory(PathOf(tables_[array].catalog));
  }

 private:
  std::string PathOf(const CatalogFile& catalog) const {
    return folder_ + "/" + CatalogName(catalog.number);
  }

  template <class Row>
  StatusOr<std::vector<Row>> Search(const CatalogTable& table, const Rectangle& wanted) const {
    LS_ASSIGN(const File file, OpenOfSize(PathOf(table.catalog), table.catalog.bytes));
    std::vector<Row> found;
    LS_TRY(SearchTree(file, table, table.root, wanted, found));
    return found;
  }

  std::string folder_;
  std::vector<CatalogTable> tables_;
};

}  // namespace

int CatalogWriterOf(int64_t table, int ranks) {
  return static_cast<int>(table % CeilDiv(ranks, kRanksPerCatalog)) * kRanksPerCatalog;
}

StatusOr<std::vector<CatalogTable>> WriteCatalog(const std::string& folder, int64_t number,
                                                 const std::vector<Array>& arrays,
                                                 std::vector<Block> blocks,
                                                 std::vector<Shard> shards) {
  std::map<int64_t, std::vector<Block>> by_array;
  for (const Block& block : std::exchange(blocks, {})) by_array[block.array].push_back(block);
  std::vector<CatalogTable> tables;
  std::string pages;
  for (auto& [array, own] : by_array) {
    const Rectangle whole = arrays[array].whole();
    if (ElementsIn(own, whole) != whole.size())
      return Failure("the ranks do not write each element of ", arrays[array].name, " once");
    SortBlocks(whole, own);
    tables.push_back({.number = array, .root = AppendTree(own, 0, pages)});
  }
  std::ranges::sort(shards, {}, &Shard::number);
  if (!shards.empty())
    tables.push_back({.number = std::ssize(arrays), .root = AppendTree(shards, 0, pages)});

  const std::string path = folder + "/" + CatalogName(number);
  CatalogFile catalog = {.number = number};
  LS_TRY(hdf5::Create(path, 0, [&](hid_t file) {
    catalog.pages_offset =
        hdf5::WriteDataset(file, "pages", H5T_NATIVE_INT64, {pages.size() / 8}, pages.data());
    for (const auto& [array, own] : by_array) {
      const auto& [name, shape] = arrays[array];
      WriteVirtualDataset(file, name, {shape.begin(), shape.end()}, own);
    }
  }));
  LS_ASSIGN(File file, File::Open(path, File::kWrite));
  LS_ASSIGN(catalog.checksum, FrameChecksum(file, {}));
  catalog.bytes = file.Size();
  LS_TRY(file.Close());
  for (CatalogTable& table : tables) table.catalog = catalog;
  return tables;
}

std::unique_ptr<BlockMap> MapOfCatalogs(const std::string& folder, const std::vector<Array>& arrays,
                                        std::vector<CatalogTable> tables) {
  if (tables.size() != arrays.size() + 1) return nullptr;
  for (int64_t i = 0; const auto& [number, catalog, root] : tables) {
    const bool fits = i < std::ssize(arrays) ? root.bounds == arrays[i].whole()
                                             : Rectangle{0, 0, INT32_MAX, 1}.Contains(root.bounds);
    if (!fits || number != i++ || !InRange(root.height, 0, kMaxPageHeight) || catalog.number < 0 ||
        !InRange(catalog.pages_offset, 0, kMaxFileBytes))
      return nullptr;
  }
  return std::make_unique<Catalogs>(folder, std::move(tables));
}

}  // namespace lockstep
