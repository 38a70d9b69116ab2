#include "parallel/pipeline/balance.h"

#include <numeric>

#include "tests/plan/planning.h"
#include "tests/support/architectures.h"
#include "tests/support/dice.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

struct Cuts {
  double Heaviest(const std::vector<int64_t>& counts) const {
    std::vector<double> stages(map.stages);
    stages[map.stage_of.back()] = head;
    auto first = costs.begin();
    for (int chunk = 0; chunk < map.chunks(); first += counts[chunk++])
      stages[map.stage_of[chunk]] += std::accumulate(first, first + counts[chunk], 0.0);
    return std::ranges::max(stages);
  }

  // Tries every way to go on from `counts`.
  double Best(std::vector<int64_t> counts = {}) const {
    const int64_t left =
        std::ssize(costs) - std::accumulate(counts.begin(), counts.end(), int64_t{0});
    counts.push_back(left);
    if (std::ssize(counts) == map.chunks()) return Heaviest(counts);
    double best = INFINITY;
    for (counts.back() = counts.size() == 1 ? 0 : 1; counts.back() <= left; ++counts.back())
      best = std::min(best, Best(counts));
    return best;
  }

  std::vector<double> costs;
  double head = 0;
  StageMap map;
};

TEST(BalanceBlocks, IsTheBestCutOrWithInterleavingWithinABlockOfIt) {
  Dice dice(1);
  for (int draw = 0; draw < 300; ++draw) {
    const int own_chunks = dice.OneOf({1, 1, 2});
    Cuts cuts = {.head = 1.0 * dice.Between(1, 12),
                 .map = StageMap::Loop(dice.Between(2, 3), own_chunks)};
    cuts.costs.resize(dice.Between(cuts.map.chunks(), 11));
    for (double& cost : cuts.costs) cost = dice.OneOf({2, 2, 3, 7});
    std::vector<double> layers = cuts.costs;
    layers.insert(layers.begin(), 0);
    layers.push_back(cuts.head);
    const std::vector<int64_t> counts = BalanceBlocks(layers, cuts.map, /*micro_batches=*/64);
    SCOPED_TRACE(Cat(Join(cuts.costs), " and ", cuts.head, " as ", Join(counts)));
    ASSERT_EQ(std::accumulate(counts.begin(), counts.end(), int64_t{0}), std::ssize(cuts.costs));
    EXPECT_EQ(std::count(counts.begin() + 1, counts.end() - 1, 0), 0);
    EXPECT_LE(cuts.Heaviest(counts),
              cuts.Best() + (own_chunks > 1 ? std::ranges::max(cuts.costs) : 0));
  }
}

TEST(BalanceBlocks, CountsTheEmbedding) {
  const std::vector<double> layers = {5, 3, 2, 2, 2, 2};
  EXPECT_THAT(BalanceBlocks(layers, StageMap::Loop(2, 1), 64), testing::ElementsAre(1, 3));
}

TEST(BalanceBlocks, GivesUnequalBlocksStagesOfEqualTime) {
  RegisterWith(UnequalBlock);
  const std::string words =
      "model.from=own model.layers=14 model.hidden=1024 model.head_dim=64 model.ffn=4096 "
      "data.global_batch=8 data.seq_len=4096 parallel.pipeline=2 ";
  const auto imbalance = [&](const std::string& more) {
    const Plan plan = PlanOn(Must(FindCluster("dgx-h100")), SettingsOf(words + more));
    return std::abs(plan.stages[0].compute_s / plan.stages[1].compute_s - 1);
  };
  EXPECT_LT(imbalance(""), 0.1);
  EXPECT_GT(imbalance("parallel.layers=[7,7]"), 0.5);
}

using RanksUnequalBlocks = Training;
LS_ON_BOTH_DEVICES(RanksUnequalBlocks);

TEST_P(RanksUnequalBlocks, TrainAsOneRank) {
  RegisterWith(UnequalBlock);
  const std::string model = "model.from=own model.layers=5";
  ExpectAsOneRankLater(model, 4, "parallel.tensor=4");
  ExpectAsOneRankLater(model, 4,
                       "parallel.pipeline=2 parallel.schedule=interleaved parallel.context=2 "
                       "parallel.context_mode=ulysses parallel.zero=3");
  EXPECT_TRUE(Refused(SmallJob(model + " model.heads=8 parallel.tensor=8", 8),
                      {"parallel.tensor=8", "both 2 and 4 key-value heads"}));
}

}  // namespace
}  // namespace lockstep::test
