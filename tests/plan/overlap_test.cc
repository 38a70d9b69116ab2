#include "compiler/passes/spare_sms.h"
#include "plan/simulator.h"
#include "tests/plan/planning.h"

namespace lockstep::test {
namespace {

Plan OnH100s(const std::string& words, Detail detail = Detail::kQuick) {
  return Must(PlanOf(SettingsOf("plan.cluster=dgx-h100 data.seq_len=4096 " + words), detail));
}

TEST(Simulator, ACollectiveStartsNoSoonerThanThoseIssuedBeforeIt) {
  const Tasks tasks = {{.stream = 1, .work = {Resource::kBetween, 2}},
                       {.stream = 1, .work = {Resource::kBetween, 2}, .launched_after = 0},
                       {.stream = 2, .work = {Resource::kWithin, 1}, .launched_after = 1}};
  EXPECT_EQ(Simulate({tasks}, {})[0][2].start, 2);
}

// Each block's gradients take several times its backward pass to cross the network.
TEST(Overlap, NoSumOfGradientsHoldsUpTheTensorRanks) {
  const Plan plan = OnH100s(
      "model.from=llama3-70b model.layers=8 parallel.tensor=8 parallel.sequence=true plan.gpus=64 "
      "data.global_batch=8 parallel.tensor_pieces=1",
      Detail::kWithSpans);
  double longest_stall = 0;
  double shortest_sum = INFINITY;
  const Span* before = nullptr;
  for (const Span& span : plan.stages[0].spans) {
    const Instruction& i = *span.instruction;
    if (i.group == Group::kReplicas && i.operands[0].tensor.bytes() > 100 << 20)
      shortest_sum = std::min(shortest_sum, span.end - span.start);
    if (i.communicates() || i.origin.layer < 0) continue;
    if (before != nullptr) longest_stall = std::max(longest_stall, span.start - before->end);
    before = &span;
  }
  ASSERT_LT(shortest_sum, 1);
  EXPECT_LT(longest_stall, shortest_sum);
}

TEST(Overlap, IsChosenWhereItPlansFasterAndFits) {
  const std::string words =
      "model.from=llama3-70b model.layers=8 parallel.tensor=8 parallel.sequence=true "
      "data.global_batch=8 ";
  const Plan chosen = OnH100s(words);
  EXPECT_TRUE(chosen.job.overlap.passes);
  const Plan pieces = OnH100s(words + "parallel.overlap_passes=off");
  EXPECT_GT(pieces.job.overlap.tensor_pieces, 1);
  EXPECT_LT(chosen.step_s, pieces.step_s);
  EXPECT_LT(pieces.step_s,
            OnH100s(words + "parallel.overlap_passes=off parallel.tensor_pieces=1").step_s);

  const double between =
      static_cast<double>(chosen.largest().tensors + pieces.largest().tensors) / 2;
  const Plan cramped = OnH100s(Cat(words, "memory.limit_gib=", between / kGib));
  EXPECT_TRUE(cramped.fits);
  EXPECT_FALSE(cramped.job.overlap.passes);

  ClusterSpec greedy =
      Must(FindCluster("dgx-h100"));  // whose kernels all but stop beside a message
  greedy.overlap_cost = 0.99;
  const Overlap none = PlanOn(greedy, SettingsOf(words)).job.overlap;
  EXPECT_FALSE(none.passes);
  EXPECT_EQ(none.tensor_pieces, 1);
}

TEST(Overlap, KernelsSpareSmsOnlyBesideMuchCommunication) {
  const auto spares = [](const std::string& layout) {
    const Plan plan = OnH100s(
        "model.from=llama3-70b model.layers=4 model.vocab=256 parallel.sequence=true "
        "data.global_batch=8 " +
            layout,
        Detail::kWithSpans);
    const Program& program = *plan.stages[0].program;
    return NeedsSpareSms(program[kGradients], program.buffers, plan.job);
  };
  EXPECT_TRUE(spares("parallel.tensor=8"));
  EXPECT_FALSE(spares("parallel.tensor=8 parallel.overlap=false"));
  EXPECT_FALSE(spares("parallel.tensor=2"));
}

TEST(PlannedMemory, NcclTakesBuffersForEachPeer) {
  const auto libraries_gib = [](int experts) {
    const std::string words =
        Cat("model.from=mixtral-8x7b model.layers=1 parallel.expert=", experts);
    return static_cast<double>(OnH100s(words).largest().libraries) / kGib;
  };
  EXPECT_NEAR(libraries_gib(8) - libraries_gib(2),
              6 * Must(FindCluster("dgx-h100")).within.peer_gib, 1e-6);
}

TEST(PlannedTraffic, APipelineLeavesAStagesExpertsOnOneNode) {
  const std::string words =
      "model.from=mixtral-8x7b model.layers=2 parallel.expert=8 parallel.pipeline=2";
  const int64_t handovers = int64_t{2} * 8 * 4096 * 4096 * 2;
  EXPECT_NEAR(static_cast<double>(OnH100s(words).sent.between_nodes) / handovers, 1, 1e-3);
}

TEST(Search, ExtrapolatesALongStepToThePlansTime) {
  const std::string words =
      "model.from=llama3-8b parallel.pipeline=4 parallel.schedule=dualpipev data.global_batch=128";
  const Plan ranked = OnH100s(words, Detail::kForRanking);
  const Plan whole = OnH100s(words);
  EXPECT_TRUE(ranked.extrapolated);
  EXPECT_LT(ranked.instructions, whole.instructions / 4);
  EXPECT_NEAR(ranked.step_s / whole.step_s, 1, 1e-3);
  EXPECT_EQ(ranked.sent.within_node, whole.sent.within_node);
}

TEST(Search, ShowsWhatASlowerNetworkWouldCost) {
  const std::string words = "model.from=llama3-1b parallel.zero=3 plan.gpus=";
  const Plan one_node = OnH100s(words + "8");
  EXPECT_EQ(one_node.slow_network_s, one_node.step_s);
  ClusterSpec slow = Must(FindCluster("dgx-h100"));
  slow.between.gb_s /= 2;
  const Plan spread = OnH100s(words + "16");
  EXPECT_GT(spread.slow_network_s, 1.1 * spread.step_s);
  EXPECT_NEAR(spread.slow_network_s / PlanOn(slow, spread.job.settings).step_s, 1, 0.05);
}

// FP8 gives a block one more bucket, which must not count as a layer.
TEST(PlannedTime, Fp8DoesNotSlowAMixtureUnderZero3) {
  const std::string words =
      "model.from=qwen3-30b-a3b model.layers=8 parallel.zero=3 data.micro_batch=4 plan.gpus=64 "
      "run.precision=";
  EXPECT_LT(OnH100s(words + "fp8").step_s, OnH100s(words + "bf16").step_s);
}

}  // namespace
}  // namespace lockstep::test
