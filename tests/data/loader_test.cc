#include "data/loader.h"

#include <numeric>
#include <set>

#include "data/order.h"
#include "tests/data/loading.h"

namespace lockstep::test {
namespace {

std::vector<int64_t> Epoch(int64_t epoch, int64_t samples, uint64_t seed) {
  std::vector<int64_t> order(samples);
  for (int64_t i = 0; i < samples; ++i)
    order[i] = ShuffledSample(epoch * samples + i, samples, seed);
  return order;
}

TEST(Order, EachEpochIsANewPermutation) {
  for (const int64_t samples : {1, 2, 3, 16, 17, 1000}) {
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    for (const int64_t epoch : {0, 1, 50}) {
      EXPECT_TRUE(std::ranges::is_permutation(Epoch(epoch, samples, 1), all)) << samples;
    }
  }
  EXPECT_NE(Epoch(0, 100, 1), Epoch(1, 100, 1));
  EXPECT_NE(Epoch(0, 100, 1), Epoch(0, 100, 2));
}

TEST(Order, NeighboursLandFarApart) {
  const std::vector<int64_t> order = Epoch(0, 9000, 3);
  int64_t distance = 0;
  for (size_t i = 1; i < order.size(); ++i) distance += std::abs(order[i] - order[i - 1]);
  EXPECT_NEAR(static_cast<double>(distance) / 9000, 3000, 100);  // a third, if independent
}

TEST(Order, ASamplesTurnIsTheInverse) {
  for (const int64_t samples : {1, 2, 17, 1000}) {
    for (int64_t turn = 0; const int64_t sample : Epoch(3, samples, 7))
      EXPECT_EQ(TurnOfSample(sample, 3, samples, 7), turn++);
  }
}

TEST_F(Loading, UnshuffledSamplesFollowTheFileAndWrap) {
  Loader loader = Open({Counting("a.bin", 0, 12)}, {.seq_len = 2});
  EXPECT_EQ(Must(loader.Next(cursors_, 3)).targets, (Ids{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(Must(loader.Next(cursors_, 3)).ids, (Ids{6, 7, 8, 9, 0, 1}));
  cursors_ = {};
  EXPECT_EQ(Must(loader.Next(cursors_, 3)).ids, (Ids{0, 1, 2, 3, 4, 5}));
}

TEST_F(Loading, ALongerSequenceGoesOnFromTheSameToken) {
  const Source source = Counting("a.bin", 0, 99);
  EXPECT_EQ(Read({source}, {.seq_len = 2}, 3), (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(Read({source}, {.seq_len = 4}, 2), (Ids{6, 7, 8, 9, 10, 11, 12, 13}));
}

TEST_F(Loading, RanksShareOutTheSameOrder) {
  const std::vector sources = {Counting("a.bin", 0, 12), Counting("b.bin", 50, 40)};
  const auto later_batch = [&](int rank, int ranks) {
    Loader loader = Open(sources, {.seq_len = 2, .shuffle = true, .seed = 4}, {rank, ranks});
    Cursors cursors;
    EXPECT_EQ(loader.Skip(cursors, 42), OkStatus());
    return Must(loader.Next(cursors, 6));
  };
  Ids joined;
  for (int rank = 0; rank < 3; ++rank) {
    const Batch batch = later_batch(rank, 3);
    EXPECT_EQ(batch.first_sample, 42 + 2 * rank);
    joined.insert(joined.end(), batch.ids.begin(), batch.ids.end());
  }
  EXPECT_EQ(joined, later_batch(0, 1).ids);
}

TEST_F(Loading, EveryStretchOfABlendHasItsShares) {
  Loader loader =
      Open({Counting("a.bin", 0, 9, 7), Counting("b.bin", 10, 9, 0), Counting("c.bin", 20, 9, 3)},
           {.seq_len = 1});
  for (int stretch = 0; stretch < 50; ++stretch) {
    const Ids ids = Must(loader.Next(cursors_, 100)).ids;
    EXPECT_NEAR(std::ranges::count_if(ids, [](int32_t id) { return id < 10; }), 70, 2);
  }
  EXPECT_EQ(cursors_.all[1].tokens, 0);
}

TEST_F(Loading, NoSampleRepeatsAsSourcesComeGoAndMove) {
  const Source a = Counting("a.bin", 0, 500);
  const Source b = Counting("b.bin", 1000, 500, 2);
  const Source moved = Counting("moved.bin", 0, 500);
  std::set<int32_t> seen;
  for (const std::vector<Source>& blend : {std::vector{a}, {b, a}, {b}, {moved, b}}) {
    for (const int32_t id : Read(blend, {.seq_len = 1, .shuffle = true}, 150)) seen.insert(id);
  }
  EXPECT_EQ(seen.size(), 600);
  ASSERT_EQ(cursors_.all.size(), 2);
  EXPECT_EQ(cursors_.all[0].source, moved.paths[0]);
  EXPECT_EQ(cursors_.all[0].tokens + cursors_.all[1].tokens, 600);
}

TEST_F(Loading, DocumentsEndByTheIndexByAnIdAndWithTheirFile) {
  Source source = Counting("a.bin", 0, 7);
  dir_.Write("a.idx", MegatronIndexOf(8, 2, {2, 1, 4}, {0, 2, 2, 3}));
  source.paths.push_back(Counting("b.bin", 0, 4).paths[0]);
  const auto ends = [&](const CorpusOptions& corpus) {
    Cursors cursors;
    return Must(Open({source}, {.seq_len = 5}, {.mask_documents = true}, corpus).Next(cursors, 2))
        .ends;
  };
  EXPECT_EQ(ends({.eos = {0}}), (Ids{3, 3, 3, 5, 5, 2, 2, 3, 5, 5}));
  EXPECT_EQ(ends({.eos = {0}, .eos_everywhere = true}), (Ids{1, 3, 3, 5, 5, 2, 2, 3, 5, 5}));
  EXPECT_TRUE(
      Refused(Blend::Open({source}, {.finds_documents = true}, {5}), {"data.eos", "b.bin"}));
}

TEST_F(Loading, MaskedAndIgnoredTokensAreNoTargets) {
  const Source source = Counting("a.bin", 0, 7);
  dir_.Write("a.mask", LossMaskOf({0, 0, 1, 1, 0, 1, 1}));
  const Batch batch = Must(Open({source}, {.seq_len = 3}, {.ignore_ids = {6}}).Next(cursors_, 2));
  EXPECT_EQ(batch.ids, (Ids{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(batch.targets, (Ids{-1, 2, 3, -1, 5, -1}));
}

TEST_F(Loading, GlobsJoinFilesInOrder) {
  dir_.Write("2.txt", "cd");
  dir_.Write("1.txt", "ab");
  const Source source = {{dir_.Path("*.txt"), dir_.Write("0.text", "ef")}};
  EXPECT_EQ(Read({source}, {.seq_len = 5}, 1), (Ids{'a', 'b', 'c', 'd', 'e'}));
  EXPECT_TRUE(Refused(Corpus::Open(source.paths, {.vocab = 999, .accepts_text = false}),
                      {"1.txt", "lockstep tokenize"}));
}

TEST_F(Loading, BlendsThatCannotBeReadAreRefused) {
  const Source a = Counting("a.bin", 0, 12, 0);
  EXPECT_TRUE(Refused(Blend::Open({a}, {}, {12}), {"12 tokens", "data.seq_len=12"}));
  EXPECT_TRUE(Refused(Blend::Open({a}, {}, {2}), {"all weights are 0"}));
  EXPECT_TRUE(Refused(Blend::Open({a, a}, {}, {2}), {"a.bin is listed twice"}));
}

}  // namespace
}  // namespace lockstep::test
