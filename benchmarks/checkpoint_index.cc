// Times the work on a checkpoint's metadata for a job that is too large to run: Llama 3 405B with
// AdamW and ZeRO 3 on 16,384 ranks. No tensor is allocated, and nothing is sent.
//
//   checkpoint_index FOLDER
#include <sys/resource.h>

#include <filesystem>
#include <iostream>

#include "checkpoint/index.h"
#include "checkpoint/shard.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

constexpr int kRanks = 16384;
constexpr int kResumingRanks = 12000;
constexpr int64_t kLayers = 126;
constexpr int64_t kHidden = 16384;

// A tensor, and its place in the flat bucket of which each rank has an equal run.
struct Placed {
  std::vector<int64_t> shape;
  int64_t start;
  int64_t bucket_size;
};

std::vector<Placed> Tensors() {
  std::vector<Placed> tensors;
  const auto add_bucket = [&](const std::vector<std::vector<int64_t>>& shapes) {
    const size_t first = tensors.size();
    int64_t size = 0;
    for (const auto& shape : shapes)
      tensors.push_back({shape, std::exchange(size, size + Array{"", shape}.whole().size())});
    for (size_t i = first; i < tensors.size(); ++i) tensors[i].bucket_size = size;
  };
  for (int table = 0; table < 2; ++table) add_bucket({{128256, kHidden}});
  for (int layer = 0; layer < kLayers; ++layer) {
    add_bucket({{kHidden, kHidden},
                {1024, kHidden},
                {1024, kHidden},
                {kHidden, kHidden},
                {53248, kHidden},
                {53248, kHidden},
                {kHidden, 53248}});
  }
  add_bucket({2 * kLayers + 1, {kHidden}});
  return tensors;
}

// The end of a row, whole rows, and the start of one.
std::vector<Rectangle> RectanglesOf(const Placed& tensor, int rank, int ranks) {
  const Rectangle whole = Array{"", tensor.shape}.whole();
  const int64_t run = CeilDiv(tensor.bucket_size, ranks);
  const int64_t end = std::min((rank + 1) * run - tensor.start, whole.size());
  std::vector<Rectangle> parts;
  for (int64_t i = std::max<int64_t>(rank * run - tensor.start, 0); i < end;
       i += parts.back().size()) {
    const int64_t cols = std::min(whole.cols - i % whole.cols, end - i);
    parts.push_back(
        {i / whole.cols, i % whole.cols, cols == whole.cols ? (end - i) / cols : 1, cols});
  }
  return parts;
}

std::vector<Block> BlocksOf(const Placed& tensor, int64_t array, int first_rank, int end_rank) {
  std::vector<Block> blocks;
  for (int rank = first_rank; rank < end_rank; ++rank) {
    for (const Rectangle& place : RectanglesOf(tensor, rank, kRanks))
      blocks.emplace_back(NewBlock(array, place)).shard = rank;
  }
  return blocks;
}

void Report(const std::string& work, const Stopwatch& watch) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << work << ": " << watch.seconds() << " s; peak so far " << usage.ru_maxrss / 1000
            << " MB\n";
}

Status Run(const std::string& folder) {
  const std::vector<Placed> tensors = Tensors();
  Manifest manifest = {.files = {{"config.json", "{}"}}};
  std::vector<Array>& arrays = manifest.arrays;
  std::vector<Block> own;
  for (size_t i = 0; i < 3 * tensors.size(); ++i) {
    arrays.push_back(
        {Cat("optimizer/model.layers.tensor.", i / 3, "/", i % 3), tensors[i / 3].shape});
    std::ranges::copy(BlocksOf(tensors[i / 3], i, 1, 2), std::back_inserter(own));
  }
  Stopwatch watch;
  LS_TRY(ShardWriter::Create(folder, 1, arrays, own).status());
  Report(Cat("a rank lays out its shard, of ", own.size(), " blocks"), watch);

  // Rank 0 is among the busiest writers of catalogs, since it lists the embedding.
  std::vector<Block> blocks;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    if (CatalogWriterOf(i, kRanks) == 0)
      std::ranges::copy(BlocksOf(tensors[i / 3], i, 0, kRanks), std::back_inserter(blocks));
  }
  watch = {};
  LS_TRY(WriteCatalog(folder, 0, arrays, blocks, {}).status());
  Report(Cat("rank 0 writes its catalog, of ", blocks.size(), " blocks"), watch);

  // One real table stands for all those whose blocks are the same.
  std::map<std::tuple<int64_t, int64_t>, CatalogTable> alike;
  std::vector<CatalogTable> tables;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    const Placed& tensor = tensors[i / 3];
    const auto [at, is_new] = alike.try_emplace({tensor.start, tensor.bucket_size});
    if (is_new) {
      LS_ASSIGN(const auto written,
                WriteCatalog(folder, i, arrays, BlocksOf(tensor, i, 0, kRanks), {}));
      at->second = written[0];
    }
    tables.emplace_back(at->second).number = i;
  }
  std::vector<Shard> shards(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) shards[rank].number = rank;
  LS_ASSIGN(const auto last, WriteCatalog(folder, std::ssize(arrays), arrays, {}, shards));
  tables.push_back(last[0]);
  watch = {};
  LS_TRY(WriteIndex(folder, manifest, tables));
  Report(Cat("rank 0 writes the index, of ", arrays.size(), " arrays"), watch);

  watch = {};
  LS_ASSIGN(const std::string bytes, File::Open(folder + "/" + kIndexName, File::kRead)->ReadAll());
  LS_ASSIGN(const Index index, ParseIndex(bytes, folder));
  size_t found = 0;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    for (const Rectangle& wanted : RectanglesOf(tensors[i / 3], 5000, kResumingRanks)) {
      LS_ASSIGN(blocks, index.blocks->Find(i, wanted));
      if (ElementsIn(blocks, wanted) != wanted.size()) return Failure("a block is missing");
      found += blocks.size();
    }
  }
  Report(Cat("one of ", kResumingRanks, " ranks parses ", bytes.size(),
             " bytes of index, and finds its ", found, " blocks"),
         watch);
  return OkStatus();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  std::string folder = std::string(argc > 1 ? argv[1] : ".") + "/checkpoint-index-XXXXXX";
  const bool made = mkdtemp(folder.data()) != nullptr;
  const absl::Status status =
      made ? lockstep::Run(folder) : lockstep::BadInput("cannot make ", folder);
  if (made) std::filesystem::remove_all(folder);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
