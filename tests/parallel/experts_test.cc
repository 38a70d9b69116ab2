#include <numeric>

#include "compiler/passes/ordering.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

constexpr const char* kMoe =
    "model.experts=8 model.expert_ffn=16 data.micro_batch=3 model.router_aux_loss_coef=0 ";
constexpr const char* kAllLosses = "model.router_aux_loss_coef=1 model.router_z_loss_coef=1 ";

class RanksWithExperts : public Training {
 protected:
  // With routers of zeros all scores tie, so every token goes to the first experts.
  Outcome TrainSkewed(int ranks, const std::string& words, Traffic* sent = nullptr) {
    Outcome outcome;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(words, world);
      Executor& executor = trainer->executor();
      for (const ShardRect& rect : trainer->state().rects) {
        if (!trainer->state().tensors[rect.tensor].name.ends_with(".gate.weight")) continue;
        executor.stream().Zero(executor.Bind(rect.state.masters).data(),
                               rect.state.masters.bytes());
      }
      executor.Run(trainer->program()[kRefreshWeights]);
      const Batch batch = RandomBatch(trainer->job(), world.rank());
      if (sent != nullptr) {
        executor.TakeTraffic();
        trainer->Evaluate(batch);
        const Traffic own = executor.TakeTraffic();
        *sent = {world.Sum(own.within_node), world.Sum(own.between_nodes)};
      }
      outcome = OneStep(*trainer, batch);
    });
    return Everyone().is_root() ? outcome : Outcome();
  }
};
LS_ON_BOTH_DEVICES(RanksWithExperts);

TEST_P(RanksWithExperts, FindOneRanksGradients) {
  ExpectAsOneRank(kMoe, 2, "parallel.expert=2");
  ExpectAsOneRank(kMoe, 4, "parallel.expert=2 parallel.expert_tensor=2 parallel.ranks_per_node=2");
}

// Unclipped, Adam would hide a norm that differs between ranks. Here the step follows it.
TEST_P(RanksWithExperts, ClipByOneNormThatCountsEachElementOnce) {
  ExpectAsOneRankLater(Cat(kMoe, "optimizer.clip=0.01"), 4, "parallel.tensor=2 parallel.expert=2");
}

TEST_P(RanksWithExperts, BalanceAlikeAtEveryLayout) {
  const std::string model =
      Cat(kMoe, kAllLosses, "model.capacity_factor=1 model.router_bias_rate=0.01");
  const Outcome expected = Train(1, model);
  const Outcome larger_batches = Train(1, model + " data.micro_batch=12");
  ExpectSameTraining(larger_batches, expected);
  EXPECT_TRUE(!Everyone().is_root() || expected.result.Scalar(kDroppedMetric) > 0);
  ExpectAsOneRankLater(model, 2, "parallel.tensor=2 data.micro_batch=1");
  ExpectAsOneRankLater(
      model, 4, "parallel.tensor=2 parallel.sequence=true parallel.context=2 parallel.expert=4");
}

TEST_P(RanksWithExperts, BalanceAsStronglyHoweverManyTargetsAreMasked) {
  const std::string words = Cat(kMoe, kAllLosses, "parallel.expert=2");
  const auto only_every = [&](int n) {
    return Train(2, words, [n](Batch& batch) {
      for (int i = 0; i < std::ssize(batch.targets); ++i) {
        if (n == 0 || i % n != 0) batch.targets[i] = -1;
      }
    });
  };
  const StepResult expected = only_every(1).result;
  for (const int n : {4, 0}) {
    const StepResult got = only_every(n).result;
    EXPECT_EQ(got.Scalar(kBalanceLossMetric), expected.Scalar(kBalanceLossMetric));
    EXPECT_EQ(got.Scalar(kRouterZLossMetric), expected.Scalar(kRouterZLossMetric));
  }
}

TEST_P(RanksWithExperts, TrainOnPaddedTextsAsOnTheTextsAlone) {
  const std::string model = Cat(kMoe, kAllLosses, "model.capacity_factor=1 data.ignore_ids=[0,1] ");
  const auto padded_to = [](int64_t length, int pad) {
    return [=](Batch& batch) {
      for (int64_t i = 0; i < std::ssize(batch.ids); ++i) {
        const int64_t at = i % length;
        const auto id = static_cast<int>(2 + (batch.first_sample + i / length + 3) * (at + 5) % 61);
        batch.ids[i] = at < 16 ? id : pad;
        batch.targets[i] = at < 16 ? id + 1 : -1;
      }
    };
  };
  const Outcome expected = Train(1, model + "data.seq_len=16", padded_to(16, 0));
  EXPECT_TRUE(!Everyone().is_root() || expected.result.Scalar(kDroppedMetric) > 0);
  ExpectSameTraining(Train(1, model, padded_to(24, 0)), expected);
  const Outcome spread = Train(4, model + "parallel.context=2 parallel.expert=4", padded_to(24, 1));
  if (!IsSkipped()) ExpectSameTraining(spread, expected);
}

TEST_P(RanksWithExperts, RecomputeToTheSameBitsAndCounts) {
  const std::string words =
      Cat(kMoe, kAllLosses,
          "run.deterministic=true model.capacity_factor=1 parallel.expert=2 memory.recompute=");
  const Outcome expected = Train(2, words + "none");
  const Outcome got = Train(2, words + "full");
  EXPECT_TRUE(got.gradients == expected.gradients);
  ExpectSameTraining(got, expected, 0);
  for (const std::vector<double>& loads : got.result.ExpertLoads()) {
    EXPECT_EQ(std::accumulate(loads.begin(), loads.end(), 0.0), 12 * 24 * 2);
  }
}

TEST_P(RanksWithExperts, SurviveEveryTokenGoingToOneExpert) {
  const std::string model = Cat(kMoe, "model.top_k=1 ", kAllLosses);
  const Outcome got = TrainSkewed(4, model + "parallel.expert=4 parallel.ranks_per_node=2");
  if (IsSkipped()) return;
  ExpectSameTraining(got, TrainSkewed(1, model));
  if (!Everyone().is_root()) return;
  EXPECT_EQ(got.result.ExpertLoads()[0][0], 12 * 24);
  EXPECT_EQ(got.result.Scalar(kDroppedMetric), 0);
  EXPECT_NEAR(got.result.Scalar(kBalanceLossMetric), 1, 1e-5);
  EXPECT_NEAR(got.result.Scalar(kRouterZLossMetric), std::pow(std::log(8), 2), 1e-5);
}

TEST_P(RanksWithExperts, MayHaveAStageWithNone) {
  ExpectAsOneRank(Cat(kMoe, "model.layers=3 model.dense_layers=2"), 4,
                  "parallel.pipeline=2 parallel.layers=[2,1] parallel.expert=2");
}

// Both of a token's experts are on the first node, on a rank each.
TEST_P(RanksWithExperts, SendATokenOnceToANode) {
  const std::string words =
      Cat(kMoe,
          "model.experts=4 model.layers=1 model.hidden=1024 model.head_dim=8 data.valid=synthetic "
          "parallel.expert=4 parallel.ranks_per_node=2 parallel.collectives=");
  Traffic sent;
  Traffic flat;
  TrainSkewed(4, words + "auto", &sent);
  TrainSkewed(4, words + "flat", &flat);
  if (IsSkipped() || !Everyone().is_root()) return;
  constexpr double kThereAndBack = 2 * (6 * 24) * (1024 * 4);  // the second node's tokens
  EXPECT_NEAR(static_cast<double>(sent.between_nodes) / kThereAndBack, 1, 0.01);
  EXPECT_NEAR(static_cast<double>(flat.between_nodes) / kThereAndBack, 2, 0.02);
}

// With top_k = experts, every token goes to the other rank, and the load is even.
TEST_P(RanksWithExperts, SendInputsAgainOnlyToRanksThatCouldNotSaveThem) {
  const auto trips = [&](const std::string& more) {
    double sent = 0;
    OnRanks(2, [&](const World& world) {
      const auto trainer =
          Start(Cat(kMoe,
                    "model.experts=2 model.layers=1 model.hidden=1024 model.head_dim=8 "
                    "parallel.expert=2 ",
                    more),
                world);
      const auto observation =
          trainer->executor().Observe({.after = [&](const Instruction& i, Stream& /*on*/) {
            const Traffic traffic = trainer->executor().TakeTraffic();
            if (i.uneven()) sent += static_cast<double>(traffic.within_node);
          }});
      trainer->ComputeGradients(RandomBatch(trainer->job(), world.rank()));
      trainer->Update(1, 0);
    });
    return std::lround(sent / (6 * 24 * 1024 * 4));
  };
  const std::array got = {trips("memory.expert_rows=1"), trips("memory.expert_rows=0.9"),
                          trips("memory.recompute=selective"), trips("memory.recompute=full")};
  if (!IsSkipped() && Everyone().is_root()) {
    EXPECT_EQ(got, (std::array<int64_t, 4>{4, 5, 5, 5}));
  }
}

TEST_P(RanksWithExperts, MaySaveTheirInputsOnceForEachNode) {
  ExpectAsOneRank(Cat(kMoe, "model.top_k=4"), 4,
                  "parallel.expert=4 parallel.ranks_per_node=2 memory.recompute=selective "
                  "memory.expert_rows=1");
}

Program Qwen(int ranks, const std::string& layout) {
  const std::string model =
      "model.from=qwen3-30b-a3b model.layers=4 model.hidden=0 model.vocab=256 data.seq_len=4096 "
      "data.global_batch=0 run.precision=bf16 ";
  return Compile(Must(SmallJob(model + layout, ranks, DeviceKind::kCuda)), 0).program;
}

TEST(ExpertPrograms, TheHostReadsCountsOnceALayerAndNeverAtSizeOne) {
  EXPECT_EQ(Count(Qwen(16, "")[kGradients], "download"), 0);
  EXPECT_EQ(Count(Qwen(16, "parallel.expert=16 parallel.ranks_per_node=8")[kGradients], "download"),
            4);
}

TEST(ExpertPrograms, SelectiveRecomputationSendsInputsAgainOnlyWithinANode) {
  const auto bytes = [](Group group, const char* level) {
    const Program program =
        Qwen(16, Cat("parallel.expert=16 parallel.ranks_per_node=8 memory.recompute=", level));
    double sum = 0;
    for (const Instruction& i : program[kGradients])
      sum += i.uneven() && i.group == group ? i.LikelyBytes(program.buffers) : 0;
    return sum;
  };
  EXPECT_EQ(bytes(Group::kExpertsAcross, "selective"), bytes(Group::kExpertsAcross, "none"));
  EXPECT_NEAR(bytes(Group::kExpertsWithin, "selective") / bytes(Group::kExpertsWithin, "none"),
              1.25, 0.01);
}

// The second stage puts its weight gradients off by a micro-batch.
TEST(ExpertPrograms, WeightGradientsAreDeferredLikeTheRest) {
  const Job job = Must(SmallJob(
      Cat(kMoe, "parallel.expert=2 parallel.pipeline=2 parallel.schedule=zero-bubble"), 4));
  int latest = -1;  // the micro-batch whose input gradients came last
  int deferred = 0;
  for (const Instruction& i : Compile(job, 2).program[kGradients]) {
    if (i.origin.phase == Phase::kInputGradient) latest = i.origin.micro_batch;
    if (i.name() == std::string("grouped_matmul") && i.origin.phase == Phase::kWeightGradient)
      deferred += i.origin.micro_batch < latest ? 1 : 0;
  }
  EXPECT_GT(deferred, 0);
}

TEST(ExpertPrograms, ExpertsHaveZeroGroupsOfTheirOwn) {
  constexpr double kExperts = 4 * 128 * 3 * 2048.0 * 768;
  constexpr double kRest = 2048.0 * (4 * (2 * 4096 + 2 * 512 + 128) + 2 * 256);
  const auto expect = [&](const std::string& layout, double experts, double rest) {
    const auto bytes = static_cast<double>(Qwen(16, layout).Bytes(Role::kOptimizer));
    EXPECT_NEAR(bytes / 12 / (kExperts / experts + kRest / rest), 1, 0.005) << layout;
  };
  expect("parallel.expert=4 parallel.expert_tensor=2", 8, 1);
  expect("parallel.expert=4 parallel.zero=1", 16, 16);
  expect("parallel.expert=2 parallel.zero=1 parallel.shard_group=8", 8, 8);
  expect("parallel.expert=8 parallel.zero=1 parallel.shard_group=2", 8, 2);
}

TEST(ExpertPrograms, MemoryDoesNotFollowTheWorstCase) {
  const int64_t few = Qwen(64, "parallel.expert=8").Bytes(Role::kPassing);
  EXPECT_LT(Qwen(64, "parallel.expert=64").Bytes(Role::kPassing), few * 5 / 4);
}

// Only the first slice's way out and the last one's way back have nothing to run beside.
TEST(ExpertPrograms, RowsTravelBesideProducts) {
  const Routine routine =
      Qwen(8, "model.layers=1 parallel.expert=8 parallel.expert_slices=4")[kGradients];
  const std::vector<int> completions = Completions(routine);
  int hidden = 0;
  int all = 0;
  for (int at = 0; at < std::ssize(routine); ++at) {
    if (!routine[at].uneven()) continue;
    ++all;
    hidden += Flops({routine.begin() + at, routine.begin() + completions[at]}) > 0 ? 1 : 0;
  }
  EXPECT_EQ(all, 4 * 4);
  EXPECT_GE(hidden, 3 * 4);
}

}  // namespace
}  // namespace lockstep::test
