#include "tests/plan/planning.h"
#include "tests/support/architectures.h"
#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

class RanksPlan : public Training {
 protected:
  void ExpectAsPlanned(int ranks, const std::string& words) {
    SCOPED_TRACE(Cat(ranks, " ranks: ", words));
    OnRanks(ranks, [&](const World& world) {
      device_ = OpenForTest(GetParam());  // with a peak of its own
      const auto trainer = Start(words, world);
      trainer->executor().TakeTraffic();
      trainer->ComputeGradients(RandomBatch(trainer->job(), world.rank()));
      trainer->Update(1, 1e-3);
      const Traffic own = trainer->executor().TakeTraffic();
      const std::array counted = {world.Max(device_->peak_bytes()), world.Sum(own.within_node),
                                  world.Sum(own.between_nodes)};
      if (!world.is_root()) return;
      Settings settings = trainer->job().settings;
      settings.plan.gpus = ranks;
      const Plan plan = PlanOn(Must(FindCluster("dgx-h100")), settings);
      EXPECT_EQ(
          (std::array{plan.largest().tensors, plan.sent.within_node, plan.sent.between_nodes}),
          counted);
    });
  }
};
LS_ON_BOTH_DEVICES(RanksPlan);

TEST_P(RanksPlan, HasTheRunsMemoryAndTrafficAtRandomDenseLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 60 : 4); ++seed) {
    const Draw draw = DrawJob(seed, Everyone().size());
    const std::string words = draw.model + " " + draw.layout;
    if (Must(SmallJob(words, draw.ranks)).model.routers.empty()) ExpectAsPlanned(draw.ranks, words);
  }
}

TEST_P(RanksPlan, AndWithUnequalBlocks) {
  RegisterWith(UnequalBlock);
  const std::string model = "model.from=own model.layers=6 ";
  ExpectAsPlanned(3, model + "parallel.pipeline=3 optimizer.name=muon");
  ExpectAsPlanned(2, model + "parallel.pipeline=2 optimizer.name=soap optimizer.block_size=16");
  ExpectAsPlanned(2, model + "parallel.ranks_per_node=1 parallel.compression=powersgd");
  ExpectAsPlanned(3, model + "parallel.ranks_per_node=1 optimizer.name=demo");
  ExpectAsPlanned(8, model + "parallel.pipeline=2 parallel.tensor=2 parallel.zero=3");
}

TEST_P(RanksPlan, AndInOtherPrecisionsAndOnUnevenNodes) {
  const std::string uneven = "parallel.collectives=hierarchical parallel.ranks_per_node=4 ";
  ExpectAsPlanned(6, uneven + "run.precision=bf16");
  ExpectAsPlanned(6, uneven + "run.precision=fp8 parallel.zero=3 parallel.gradient_transport=bf16");
  ExpectAsPlanned(1, "run.precision=bf16 data.valid=synthetic memory.recompute=full");
}

}  // namespace
}  // namespace lockstep::test
