#include "data/validation.h"

#include <set>

#include "tests/data/loading.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class HeldOut : public Loading {
 protected:
  // The first id of each sample, in batches of three.
  static Ids Firsts(Loader& loader, const ValidationSet::Stratum& stratum) {
    const int64_t length = loader.blend().seq_len();
    Ids firsts;
    for (int64_t first = 0; first < stratum.size(); first += 3) {
      const Batch batch = Must(loader.Read(stratum.Picks(first, 3, length)));
      for (int64_t at = 0; at < 3 * length && batch.targets[at] >= 0; at += length)
        firsts.push_back(batch.ids[at]);
    }
    return firsts;
  }

  static Ids AllOf(const Source& source, CorpusOptions options, double from, double to) {
    options.vocab = 1 << 16;
    options.from = from;
    options.to = to;
    const Corpus corpus = Must(Corpus::Open(source.paths, options));
    OpenFiles open;
    return Must(corpus.Read(open, 0, corpus.size())).ids;
  }
};

TEST_F(HeldOut, ASampleIsSpreadOverAllFilesUnlessItIsToBeTheFirst) {
  Loader loader =
      Open({{{Counting("a.bin", 0, 40).paths[0], Counting("b.bin", 100, 41).paths[0]}}}, {2});
  const ValidationSet spread = ValidationSet::Sample(loader.blend(), 4, /*spread=*/true);
  EXPECT_THAT(Firsts(loader, spread.strata()[0]), ElementsAre(10, 30, 110, 130));
  EXPECT_FALSE(spread.has_all());
  EXPECT_THAT(Firsts(loader, ValidationSet::Sample(loader.blend(), 4, false).strata()[0]),
              ElementsAre(0, 2, 4, 6));
}

TEST_F(HeldOut, ASourceThatRunsOutIsReadOnceAndKeepsItsShare) {
  Loader loader = Open({Counting("a.bin", 0, 5, 3), Counting("b.bin", 10, 99)}, {2});
  for (const ValidationSet& set :
       {ValidationSet::Sample(loader.blend(), 8, false), ValidationSet::All(loader.blend())}) {
    const auto& strata = set.strata();
    ASSERT_EQ(strata.size(), 2);
    EXPECT_THAT(Firsts(loader, strata[0]), ElementsAre(0, 2));
    EXPECT_DOUBLE_EQ(strata[0].weight * 2,
                     3 * strata[1].weight * static_cast<double>(strata[1].size()));
  }
}

TEST_F(HeldOut, ASourceWithoutASampleGetsAFewThatDoNotCount) {
  Loader loader = Open({Counting("a.bin", 0, 99), Counting("b.bin", 100, 17, 0)}, {2});
  const ValidationSet set = ValidationSet::Sample(loader.blend(), 8, true);
  ASSERT_EQ(set.strata().size(), 2);
  EXPECT_EQ(set.strata()[1].weight, 0);
  EXPECT_THAT(Firsts(loader, set.strata()[1]), ElementsAre(102, 106, 110, 114));
}

TEST_F(HeldOut, ASplitCutsWhereADocumentStarts) {
  const Source indexed = Counting("a.bin", 0, 100);
  dir_.Write("a.idx", MegatronIndexOf(8, 2, {45, 40, 10, 5}, {0, 1, 2, 3, 4}));
  const Source bare = Counting("b.bin", 0, 100);
  const CorpusOptions by_eos = {.eos = {44, 84, 94}};
  for (const auto& [source, options] : {std::pair(indexed, CorpusOptions()), {bare, by_eos}}) {
    const Ids valid = AllOf(source, options, 0.9, 1);
    EXPECT_THAT(valid[0], testing::AnyOf(85, 95));
    EXPECT_EQ(valid.back(), 99);
    EXPECT_EQ(AllOf(source, options, 0, 0.9).back(), valid[0] - 1);
  }
  EXPECT_EQ(AllOf(bare, {}, 0.9, 1).size(), 10);
}

TEST_F(HeldOut, FilesOfOneDocumentFallWholeOnEitherSideInProportion) {
  for (int file = 0; file < 300; ++file) Counting(Cat(file, ".bin"), 10 * file, 10);
  const Source glob = {{dir_.Path("*.bin")}};
  EXPECT_EQ(AllOf(glob, {}, 0.8, 1).size(), 600);  // as shards whose documents are unknown
  for (int file = 0; file < 300; ++file)
    dir_.Write(Cat(file, ".idx"), MegatronIndexOf(8, 2, {10}, {0, 1}));
  const Ids train = AllOf(glob, {}, 0, 0.8);
  const Ids valid = AllOf(glob, {}, 0.8, 1);
  EXPECT_NEAR(valid.size(), 600, 200);
  EXPECT_EQ(train.size() + valid.size(), 3000);
  std::set<int32_t> trained;
  for (const int32_t id : train) trained.insert(id / 10);
  for (const int32_t id : valid) EXPECT_FALSE(trained.contains(id / 10));
}

}  // namespace
}  // namespace lockstep::test
