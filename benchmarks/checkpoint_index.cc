// Times the work on a checkpoint's metadata for jobs that are too large to run, with AdamW and
// ZeRO 3: Llama 3 405B on 16,384 ranks, and DeepSeek-V3's tensors on 2,048. Each resumes on three
// quarters of its ranks. No tensor is allocated, and nothing is sent.
//
//   checkpoint_index llama|deepseek FOLDER
#include <absl/strings/str_format.h>
#include <sys/resource.h>

#include <ctime>
#include <filesystem>
#include <iostream>

#include "checkpoint/index.h"
#include "checkpoint/shard.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

using Shapes = std::vector<std::vector<int64_t>>;

// A tensor, and its place in the flat bucket of which each rank has an equal run.
struct Placed {
  std::vector<int64_t> shape;
  int64_t start;
  int64_t bucket_size;
};

std::vector<Shapes> LlamaBuckets() {
  constexpr int64_t kWidth = 16384;
  std::vector<Shapes> buckets(2, {{128256, kWidth}});
  buckets.insert(buckets.end(), 126,
                 {{kWidth, kWidth},
                  {1024, kWidth},
                  {1024, kWidth},
                  {kWidth, kWidth},
                  {53248, kWidth},
                  {53248, kWidth},
                  {kWidth, 53248}});
  buckets.push_back(Shapes(2 * 126 + 1, {kWidth}));
  return buckets;
}

// Its three dense layers are taken for sparse ones.
std::vector<Shapes> DeepSeekBuckets() {
  constexpr int64_t kWidth = 7168;
  std::vector<Shapes> buckets(2, {{129280, kWidth}});
  buckets.insert(buckets.end(), 61,
                 {{1536, kWidth},
                  {24576, 1536},
                  {576, kWidth},
                  {32768, 512},
                  {kWidth, 16384},
                  {256, kWidth},
                  {2048, kWidth},
                  {2048, kWidth},
                  {kWidth, 2048}});
  Shapes experts;
  for (int i = 0; i < 256; ++i)
    experts.insert(experts.end(), {{2048, kWidth}, {2048, kWidth}, {kWidth, 2048}});
  buckets.insert(buckets.end(), 61, experts);
  buckets.push_back(Shapes(4 * 61 + 1, {kWidth}));
  return buckets;
}

std::vector<Placed> TensorsOf(const std::vector<Shapes>& buckets) {
  std::vector<Placed> tensors;
  for (const Shapes& shapes : buckets) {
    const size_t first = tensors.size();
    int64_t size = 0;
    for (const auto& shape : shapes)
      tensors.push_back({shape, std::exchange(size, size + Array{"", shape}.whole().size())});
    for (size_t i = first; i < tensors.size(); ++i) tensors[i].bucket_size = size;
  }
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

// Times work by the clock, which includes syncs, and by the CPU.
struct Timer {
  void Report(const std::string& work) const {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    absl::PrintF("%s: %.2f s, %.2f s of CPU; peak so far %d MB\n", work, watch.seconds(),
                 static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC,
                 usage.ru_maxrss * 1024 / 1000000);
  }

  Stopwatch watch;
  std::clock_t start = std::clock();
};

Status Run(const std::vector<Placed>& tensors, int ranks, const std::string& folder) {
  const auto add_blocks = [&](int64_t array, int first_rank, int end_rank,
                              std::vector<Block>& blocks) {
    for (int rank = first_rank; rank < end_rank; ++rank) {
      for (const Rectangle& place : RectanglesOf(tensors[array / 3], rank, ranks))
        blocks.emplace_back(NewBlock(array, place)).shard = rank;
    }
  };
  Manifest manifest = {.files = {{"config.json", "{}"}}};
  std::vector<Array>& arrays = manifest.arrays;
  std::vector<Block> own;
  for (int64_t i = 0; i < 3 * std::ssize(tensors); ++i) {
    arrays.push_back(
        {Cat("optimizer/model.layers.tensor.", i / 3, "/", i % 3), tensors[i / 3].shape});
    add_blocks(i, 1, 2, own);
  }
  Timer timer;
  LS_TRY(ShardWriter::Create(folder, 1, arrays, own).status());
  timer.Report(Cat("a rank lays out its shard, of ", own.size(), " blocks"));

  // Rank 0 is among the busiest writers of catalogs, since it lists the embedding.
  std::vector<Block> blocks;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    if (CatalogWriterOf(i, ranks) == 0) add_blocks(i, 0, ranks, blocks);
  }
  timer = {};
  LS_TRY(WriteCatalog(folder, 0, arrays, blocks, {}).status());
  timer.Report(Cat("rank 0 writes its catalog, of ", blocks.size(), " blocks"));

  // One real table stands for all those whose blocks are the same.
  std::map<std::tuple<int64_t, int64_t>, CatalogTable> alike;
  std::vector<CatalogTable> tables;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    const Placed& tensor = tensors[i / 3];
    const auto [at, is_new] = alike.try_emplace({tensor.start, tensor.bucket_size});
    if (is_new) {
      blocks.clear();
      add_blocks(i, 0, ranks, blocks);
      LS_ASSIGN(const auto written, WriteCatalog(folder, i, arrays, blocks, {}));
      at->second = written[0];
    }
    tables.emplace_back(at->second).number = i;
  }
  std::vector<Shard> shards(ranks);
  for (int rank = 0; rank < ranks; ++rank) shards[rank].number = rank;
  LS_ASSIGN(const auto last, WriteCatalog(folder, std::ssize(arrays), arrays, {}, shards));
  tables.push_back(last[0]);
  timer = {};
  LS_TRY(WriteIndex(folder, manifest, tables));
  timer.Report(Cat("rank 0 writes the index, of ", arrays.size(), " arrays"));

  timer = {};
  LS_ASSIGN(const std::string bytes, File::Open(folder + "/" + kIndexName, File::kRead)->ReadAll());
  LS_ASSIGN(const Index index, ParseIndex(bytes, folder));
  size_t found = 0;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    for (const Rectangle& wanted : RectanglesOf(tensors[i / 3], ranks / 3, ranks / 4 * 3)) {
      LS_ASSIGN(blocks, index.blocks->Find(i, wanted));
      if (ElementsIn(blocks, wanted) != wanted.size()) return Failure("a block is missing");
      found += blocks.size();
    }
  }
  timer.Report(Cat("one of ", ranks / 4 * 3, " ranks parses ", bytes.size(),
                   " bytes of index, and finds its ", found, " blocks"));
  return OkStatus();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;  // NOLINT(google-build-using-namespace)
  const std::string model = argc == 3 ? argv[1] : "";
  std::string folder = Cat(argv[argc - 1], "/checkpoint-index-XXXXXX");
  if ((model != "llama" && model != "deepseek") || mkdtemp(folder.data()) == nullptr) {
    std::cerr << "usage: checkpoint_index llama|deepseek FOLDER, which must be writable\n";
    return 2;
  }
  const Status status = model == "llama" ? Run(TensorsOf(LlamaBuckets()), 16384, folder)
                                         : Run(TensorsOf(DeepSeekBuckets()), 2048, folder);
  std::filesystem::remove_all(folder);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
