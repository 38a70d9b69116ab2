#include "checkpoint/catalog.h"

#include <numeric>
#include <random>

#include "checkpoint/checkpoint.h"
#include "checkpoint/shard.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

// Checkpoints of made-up arrays, which one process writes as many ranks would.
class ManyRanks : public testing::Test {
 protected:
  // Each element tells its array and its place.
  static std::vector<float> ValuesOf(int64_t array, const Rectangle& whole) {
    std::vector<float> values(whole.size());
    std::iota(values.begin(), values.end(), static_cast<float>(100000 * array));
    return values;
  }

  // Cuts each array into strips of `rows` rows and `cols` columns, and deals them to the ranks.
  std::string Save(int ranks, int64_t rows, int64_t cols = 1000) {
    std::string folder = dir_.Path(Cat(ranks, "-", rows, "-", cols));
    std::filesystem::create_directory(folder);
    std::map<int, std::vector<Block>> by_rank;
    for (int64_t array = 0, dealt = 0; array < std::ssize(arrays_); ++array) {
      const Rectangle whole = arrays_[array].whole();
      for (int64_t row = 0; row < whole.rows; row += rows) {
        for (int64_t col = 0; col < whole.cols; col += cols)
          by_rank[dealt++ % ranks].push_back(NewBlock(array, whole.Meet({row, col, rows, cols})));
      }
    }
    std::map<int, std::pair<std::vector<Block>, std::vector<Shard>>> by_writer;
    for (const auto& [rank, blocks] : by_rank) {
      ShardWriter writer = Must(ShardWriter::Create(folder, rank, arrays_, blocks));
      for (const Block& block : writer.blocks()) {
        const Rectangle whole = arrays_[block.array].whole();
        LS_CHECK(
            writer.Write(block, Window::Dense(whole, ValuesOf(block.array, whole).data())).ok());
        by_writer[CatalogWriterOf(block.array, ranks)].first.push_back(block);
      }
      by_writer[CatalogWriterOf(std::ssize(arrays_), ranks)].second.push_back(Must(writer.Close()));
    }
    std::vector<CatalogTable> tables;
    for (const auto& [rank, rows_of] : by_writer) {
      std::ranges::copy(Must(WriteCatalog(folder, rank, arrays_, rows_of.first, rows_of.second)),
                        std::back_inserter(tables));
    }
    LS_CHECK(
        WriteIndex(folder, {.files = {{"config.json", "{}"}}, .arrays = arrays_}, tables).ok());
    return folder;
  }

  static Index IndexOf(const std::string& folder) {
    const File file = Must(File::Open(folder + "/" + kIndexName, File::kRead));
    return Must(ParseIndex(Must(file.ReadAll()), folder));
  }

  Scratch dir_;
  std::vector<Array> arrays_ = {{"weights/frozen", {7}},
                                {"weights/conv", {12, 1, 4}},
                                {"optimizer/conv/left", {3, 3}},
                                {"weights/experts", {3, 5, 11, 6}},
                                {"optimizer/experts/momentum", {5, 9, 2}}};
};

TEST_F(ManyRanks, AnyRectangleOfAnyArrayIsReadAndSoIsEachWholeThroughHdf5) {
  EXPECT_EQ(arrays_[1].whole(), (Rectangle{0, 0, 12, 4}));
  EXPECT_EQ(arrays_[3].whole(), (Rectangle{0, 0, 165, 6}));
  std::mt19937 random(0);
  // The first has pages above pages, and virtual datasets within virtual datasets.
  for (const std::string& folder : {Save(9, 1, 4), Save(3, 68, 1), Save(2, 7)}) {
    Checkpoint checkpoint = Must(Checkpoint::Open(folder));
    const hdf5::Id file = H5Fopen((folder + "/" + kIndexName).c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
    for (int64_t i = 0; i < std::ssize(arrays_); ++i) {
      SCOPED_TRACE(folder + " " + arrays_[i].name);
      const Rectangle whole = arrays_[i].whole();
      std::vector<float> all = ValuesOf(i, whole);
      EXPECT_EQ(RowsOfBytes<float>(hdf5::ReadDataset(file, arrays_[i].name, H5T_NATIVE_FLOAT)),
                all);
      for (int draw = 0; draw < 20; ++draw) {
        const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
        const Rectangle part = whole.Meet(
            {below(whole.rows), below(whole.cols), 1 + below(whole.rows), 1 + below(whole.cols)});
        std::vector<float> got(part.size());
        std::vector<float> expected(part.size());
        Window::Dense(part, expected.data()).Fill(Window::Dense(whole, all.data()));
        EXPECT_EQ(checkpoint.Read(arrays_[i].name, Window::Dense(part, got.data())), OkStatus());
        EXPECT_EQ(got, expected);
      }
    }
  }
}

TEST_F(ManyRanks, AnArrayThatIsAbsentOrTooSmallIsRefusedAndIsNoDamage) {
  Checkpoint checkpoint = Must(Checkpoint::Open(Save(1, 1000)));
  std::vector<float> values(8);
  const Window window = Window::Dense({0, 0, 8, 1}, values.data());
  EXPECT_TRUE(Refused(checkpoint.Read("optimizer/frozen/exp_avg", window),
                      {"holds no optimizer/frozen/exp_avg"}));
  EXPECT_TRUE(Refused(checkpoint.Read("weights/frozen", window), {"has the shape 7"}));
}

TEST_F(ManyRanks, ASaveThatLacksElementsFails) {
  const auto tables = WriteCatalog(dir_.path(), 0, arrays_, {NewBlock(0, {0, 0, 6, 1})}, {});
  EXPECT_THAT(tables.status().ToString(), testing::HasSubstr("each element of weights/frozen"));
  EXPECT_THAT(WriteIndex(dir_.path(), {.arrays = arrays_}, {}).ToString(),
              testing::HasSubstr("no rank writes weights/frozen"));
}

TEST_F(ManyRanks, TheIndexKeepsItsSizeAndTheRanksShareTheCheckOfEveryFile) {
  const std::string few = Save(2, 100);
  const std::string many = Save(70, 1);
  EXPECT_EQ(std::filesystem::file_size(few + "/" + kIndexName),
            std::filesystem::file_size(many + "/" + kIndexName));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(few), {}), 2 + 1 + 1);

  const Index index = IndexOf(many);
  for (const int parts : {1, 3, 70, 100}) {
    std::vector<int64_t> checked;
    for (int part = 0; part < parts; ++part) {
      const std::vector<Shard> shards = Must(index.blocks->CheckFiles(part, parts));
      EXPECT_LE(std::ssize(shards), CeilDiv(70, parts));
      for (const Shard& shard : shards) checked.push_back(shard.number);
    }
    std::vector<int64_t> all(70);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(checked, all);
  }
  for (const std::string& name : {CatalogName(0), CatalogName(32), ShardName(69)}) {
    const std::string path = Cat(many, "/", name);
    std::filesystem::rename(path, dir_.Path("away"));
    std::vector<Status> faults;
    for (int part = 0; part < 7; ++part) {
      if (const auto shards = index.blocks->CheckFiles(part, 7); !shards.ok())
        faults.push_back(shards.status());
    }
    EXPECT_THAT(faults, testing::ElementsAre(Damaged(path, " is missing")));
    std::filesystem::rename(dir_.Path("away"), path);
  }
}

// Zeros take the place of all but the pages on the way to the last row.
TEST_F(ManyRanks, AReaderTakesOnlyThePagesThatItNeeds) {
  arrays_ = {{"weights/table", {640, 1}}};
  const std::string folder = Save(1, 1);
  const hdf5::Id file = H5Fopen((folder + "/" + kIndexName).c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  const CatalogFile catalog = hdf5::ReadTable<CatalogTable>(file, "tables")[0].catalog;
  const std::vector<Block> zeros(640 - 64);
  ASSERT_EQ(Must(File::Open(folder + "/" + CatalogName(0), File::kWrite))
                .WriteAt(catalog.pages_offset, zeros.data(), std::ssize(BytesOfRows<Block>(zeros))),
            OkStatus());
  const Index index = IndexOf(folder);
  EXPECT_EQ(Must(index.blocks->Find(0, {576, 0, 64, 1})).size(), 64);
  EXPECT_TRUE(absl::IsDataLoss(index.blocks->Find(0, {575, 0, 1, 1}).status()));
}

}  // namespace
}  // namespace lockstep::test
