#include "plan/simulator.h"
#include "tests/plan/planning.h"

namespace lockstep::test {
namespace {

// Without the small terms that a formula would leave out.
ClusterSpec Ideal(int ranks_per_node, double network_gb_s) {
  ClusterSpec spec = Must(FindCluster("dgx-h100"));
  spec.spread = spec.overlap_cost = spec.launch_us = 0;
  spec.ranks_per_node = ranks_per_node;
  spec.links = 1;
  spec.within = {400, 0};
  spec.between = {network_gb_s, 0};
  return spec;
}

// 16 blocks of width 2048, with 4096 tokens a micro-batch.
Plan Llama(const ClusterSpec& spec, const std::string& words) {
  return PlanOn(spec, SettingsOf("model.from=llama3-1b data.seq_len=4096 " + words));
}

TEST(PlannedTime, HalfTheBandwidthAddsOneMoreAllReduceOfTheGradients) {
  const std::string words = "plan.gpus=16 parallel.overlap=false";
  const double ring = 2 * (15.0 / 16) * 4 * 1'235'814'400 / 50e9;
  EXPECT_NEAR(Llama(Ideal(8, 25), words).step_s - Llama(Ideal(8, 50), words).step_s, ring,
              1e-4 * ring);
  EXPECT_NEAR(Llama(Ideal(8, 50), words).exposed_s, ring, 1e-4 * ring);
  EXPECT_LT(Llama(Ideal(8, 50), "plan.gpus=16").exposed_s, 0.9 * ring);
}

// The activation moves three values for each of its outputs going forward, and five going back.
TEST(PlannedTime, WithoutEpiloguesAnActivationMovesItsOwnBytes) {
  ClusterSpec spec = Ideal(8, 50);
  spec.epilogues = false;
  const auto step_s = [&](double efficiency) {
    spec.efficiency[static_cast<int>(KernelKind::kActivation)] = efficiency;
    return Llama(spec, "plan.gpus=1").step_s;
  };
  const double moving = 16 * (3 + 5) * 4096.0 * 8192 * 2 / 3000e9;
  EXPECT_NEAR(step_s(0.5) - step_s(1), moving, 1e-3 * moving);
}

// Four all-reduces a block, and one each for the embedding and the head.
TEST(PlannedTime, TensorRanksOnTwoNodesPayTheNetworkForEachActivation) {
  const std::string words = "parallel.tensor=2 parallel.overlap=false";
  const double added = (4 * 16 + 2) * 4096.0 * 2048 * 2 * (1 / 25e9 - 1 / 400e9);
  EXPECT_NEAR(Llama(Ideal(1, 25), words).step_s - Llama(Ideal(2, 25), words).step_s, added,
              1e-3 * added);
}

TEST(PlannedTime, FewerMicroBatchesLeaveTheTextbookBubble) {
  const auto plan = [](int micro_batches, const char* schedule) {
    return Llama(Ideal(8, 50), Cat("model.vocab=64 parallel.pipeline=4 data.global_batch=",
                                   micro_batches, " parallel.schedule=", schedule));
  };
  const double pass = (plan(32, "1f1b").step_s - plan(16, "1f1b").step_s) / 16;
  EXPECT_NEAR(plan(16, "1f1b").step_s - plan(4, "1f1b").step_s, 12 * pass, 0.05 * pass);
  for (const int m : {4, 16}) {
    EXPECT_NEAR(plan(m, "1f1b").bubble_s, 3 * pass, 0.1 * pass);
    EXPECT_NEAR(plan(m, "gpipe").bubble_s, 3 * pass, 0.1 * pass);
    EXPECT_NEAR(plan(m, "interleaved").bubble_s, 1.5 * pass, 0.1 * pass);
    EXPECT_LT(plan(m, "zero-bubble").bubble_s, 2 * pass);
  }
}

TEST(Simulator, TransfersShareATierAndSlowTheKernelsBesideThem) {
  const Tasks tasks = {{.stream = 1, .work = {Resource::kBetween, 1}},
                       {.stream = 2, .work = {Resource::kBetween, 2}},
                       {.stream = 3, .work = {Resource::kWithin, 1}},
                       {.work = {Resource::kCompute, 2}}};
  const std::vector<Interval> times = Simulate({tasks}, {.overlap_cost = 0.5})[0];
  EXPECT_EQ((std::array{times[0].end, times[1].end, times[2].end, times[3].end}),
            (std::array{2.0, 3.0, 1.0, 3.5}));
}

// A token goes once to each other rank that holds either of its two experts.
TEST(PlannedTraffic, RoutedRowsCountAtTheirExpectedNumber) {
  const auto sent = [](int experts) {
    const std::string words =
        Cat("model.from=mixtral-8x7b model.layers=1 parallel.expert=4 model.experts=", experts,
            " data.global_batch=");
    return static_cast<double>(PlanOn(Ideal(8, 50), SettingsOf(words + "8")).sent.within_node -
                               PlanOn(Ideal(8, 50), SettingsOf(words + "4")).sent.within_node);
  };
  const double all_rows = 4 * 4 * 3 * 1024 * 4096.0 * 2;  // four trips, from 4 ranks to 3 others
  EXPECT_NEAR(sent(4) / all_rows, 0.5, 0.005);
  EXPECT_NEAR(sent(8) / all_rows, 1 - 6.0 / 8 * 5 / 7, 0.005);
}

}  // namespace
}  // namespace lockstep::test
