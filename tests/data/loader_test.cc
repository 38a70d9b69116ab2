#include "data/loader.h"

#include <numeric>

#include "data/order.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

using Ids = std::vector<int32_t>;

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

// Token i has id i, and there are five samples of two.
class Loading : public testing::Test {
 protected:
  StatusOr<Loader> Open(const LoaderOptions& options) const {
    const std::string path =
        dir_.Write("a.bin", Bytes<uint16_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
    return Loader::Create(Must(Corpus::Open({path}, {.vocab = 12})), options);
  }

 private:
  Scratch dir_;
};

TEST_F(Loading, UnshuffledSamplesFollowTheFileAndWrap) {
  Loader loader = Must(Open({.seq_len = 2, .global_batch = 3}));
  EXPECT_EQ(Must(loader.Get(0)).targets, (Ids{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(Must(loader.Get(3)).ids, (Ids{6, 7, 8, 9, 0, 1}));
  EXPECT_EQ(Must(loader.Get(0)).ids, (Ids{0, 1, 2, 3, 4, 5}));
}

TEST_F(Loading, ValidationDoesNotWrap) {
  Loader loader = Must(Open({.seq_len = 2, .global_batch = 3, .repeats = false}));
  EXPECT_EQ(Must(loader.Get(3)).targets, (Ids{7, 8, 9, 10, -1, -1}));
}

TEST_F(Loading, RanksShareOutTheSameOrder) {
  LoaderOptions options = {.seq_len = 2, .global_batch = 6, .shuffle = true, .seed = 4};
  const Ids whole = Must(Must(Open(options)).Get(42)).ids;
  Ids joined;
  options.data_ranks = 3;
  for (; options.data_rank < 3; ++options.data_rank) {
    const Batch batch = Must(Must(Open(options)).Get(42));
    EXPECT_EQ(batch.first_sample, 42 + 2 * options.data_rank);
    joined.insert(joined.end(), batch.ids.begin(), batch.ids.end());
  }
  EXPECT_EQ(joined, whole);
}

TEST_F(Loading, TooFewTokensAreRefused) {
  EXPECT_TRUE(Refused(Open({.seq_len = 12, .global_batch = 1}), {"12 tokens", "data.seq_len=12"}));
}

}  // namespace
}  // namespace lockstep::test
