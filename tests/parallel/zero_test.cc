#include "tests/support/training.h"

namespace lockstep::test {
namespace {

constexpr const char* kUntied = "model.from=llama3-8b model.heads=4 model.kv_heads=2 ";
constexpr const char* kLlama =
    "model.from=llama3-8b model.layers=8 data.seq_len=128 data.global_batch=32 ";

Program ZeroProgram(const std::string& words, int ranks = 8) {
  return Compile(Must(SmallJob(Cat(kLlama, "model.hidden=0 model.ffn=0 model.vocab=32000 ", words),
                               ranks)),
                 0)
      .program;
}

int64_t BytesGathered(const Routine& routine) {
  int64_t bytes = 0;
  for (const Instruction& i : routine) {
    if (i.communicates() && i.collective == Collective::kAllGather)
      bytes += i.operands[1].tensor.bytes();
  }
  return bytes;
}

constexpr double kBlock = 4096.0 * (2 * 4096 + 2 * 1024 + 3 * 14336);
constexpr double kParameters = 8 * kBlock + 2 * 32000 * 4096;

void ExpectBytesAParameter(const std::string& words, double weights, double gradients,
                           double optimizer) {
  const Program program = ZeroProgram(words);
  for (const auto& [role, bytes] : {std::pair{Role::kWeights, weights},
                                    {Role::kGradients, gradients},
                                    {Role::kOptimizer, optimizer}}) {
    EXPECT_NEAR(static_cast<double>(program.Bytes(role)) / kParameters, bytes, 0.01 * bytes)
        << words << ": " << kRoleNames[static_cast<int>(role)];
  }
}

TEST(Zero, EachStageDividesOneMoreTerm) {
  for (int stage = 0; stage <= 3; ++stage) {
    const auto from = [&](int first) { return stage >= first ? 8.0 : 1.0; };
    const std::string zero = Cat("parallel.zero=", stage, " run.precision=");
    ExpectBytesAParameter(zero + "bf16", 2 / from(3), 4 / from(2), 12 / from(1));
    ExpectBytesAParameter(zero + "fp32", 4 / from(3), 4 / from(2), 8 / from(1));
  }
}

TEST(Zero, EachTermMayHaveAGroupOfItsOwn) {
  const std::string bf16 = "run.precision=bf16 parallel.zero=3 ";
  ExpectBytesAParameter(bf16 + "parallel.shard_group=4", 0.5, 1, 3);
  ExpectBytesAParameter(bf16 + "parallel.weight_shards=2 parallel.gradient_shards=4", 1, 1, 1.5);
  ExpectBytesAParameter(bf16 + "parallel.local_weights=true parallel.ranks_per_node=2", 1, 0.5,
                        1.5);
  ExpectBytesAParameter(bf16 + "parallel.tensor=2 parallel.context=2", 0.25, 0.5, 1.5);
}

TEST(Zero, WholeCopiesAreBoundedByTheLargestBucket) {
  for (const int prefetch : {0, 1, 3}) {
    const Program program =
        ZeroProgram(Cat("run.precision=bf16 parallel.zero=3 parallel.prefetch=", prefetch));
    // The bucket in use, and those ahead; the bucket that is being found, and the one being
    // reduced.
    EXPECT_NEAR(static_cast<double>(program.Bytes(Role::kGathered)) / (2 * kBlock), 1 + prefetch,
                0.01);
    EXPECT_NEAR(static_cast<double>(program.Bytes(Role::kReducing)) / (4 * kBlock), 2, 0.01);
  }
}

TEST(Zero, WithoutReshardingWeightsAreGatheredOnce) {
  const auto gathered = [](const char* more) {
    return static_cast<double>(
               BytesGathered(ZeroProgram(Cat("parallel.zero=3 ", more))[kGradients])) /
           (4 * kParameters);
  };
  EXPECT_NEAR(gathered("parallel.reshard=false"), 1, 0.01);
  EXPECT_GT(gathered(""), 7);  // four micro-batches, forward and backward
}

TEST(Zero, KernelsRunBetweenAGatherAndItsFirstUse) {
  const Routine routine = ZeroProgram("parallel.zero=3")[kGradients];
  int late = 0;
  for (int at = 0; at < std::ssize(routine); ++at) {
    for (const int awaited : routine[at].after) {
      const Routine between(routine.begin() + awaited, routine.begin() + at);
      if (!routine[at].communicates() && Flops(between) == 0) ++late;
    }
  }
  EXPECT_LT(late, 16) << "of " << std::ranges::count_if(routine, &Instruction::communicates);
}

TEST(Zero, RefusesGroupsThatDoNotNest) {
  EXPECT_TRUE(Refused(SmallJob("parallel.zero=1 parallel.shard_group=3", 4),
                      {"parallel.shard_group=3", "4 data and context"}));
  EXPECT_TRUE(Refused(SmallJob("parallel.weight_shards=2 parallel.gradient_shards=3", 6),
                      {"parallel.weight_shards (2)", "parallel.gradient_shards (3)"}));
}

using RanksShard = Training;
LS_ON_BOTH_DEVICES(RanksShard);

TEST_P(RanksShard, AtEachStageAndTier) {
  for (const char* layout : {"parallel.zero=1", "parallel.zero=2 parallel.shard_group=2",
                             "parallel.zero=3 parallel.local_weights=true "
                             "parallel.ranks_per_node=2 parallel.collectives=hierarchical"}) {
    ExpectAsOneRankLater(Cat(kQwen3, "data.micro_batch=3"), 4, layout);
  }
}

TEST_P(RanksShard, GradientsMayTravelAsBf16) {
  for (const char* zero : {"0", "2"}) {
    const std::string layout = Cat("parallel.gradient_transport=bf16 parallel.zero=", zero);
    ExpectAsOneRank("data.micro_batch=3", 2, layout, 0.01);
    for (const auto& [name, values] :
         Train(2, Cat(kUntied, layout, " data.micro_batch=6")).gradients) {
      EXPECT_TRUE(std::ranges::all_of(values, [](float v) { return Bf16(v) == v; })) << name;
    }
  }
}

TEST_P(RanksShard, TiedCopiesOnUnequalStagesStayIdenticalAndCountOnce) {
  const std::string model = Cat(kGpt2, "model.layers=3 data.micro_batch=3 optimizer.clip=0.1 ");
  const std::string layout = "parallel.pipeline=2 parallel.layers=[2,1] parallel.zero=2";
  ExpectAsOneRankLater(model, 4, layout);
  OnRanks(4, [&](const World& world) {
    const auto trainer = Start(model + layout, world);
    for (int step = 1; step <= 3; ++step)
      OneStep(*trainer, RandomBatch(trainer->job(), world.rank(), step), step);
    const Tensor table =
        std::ranges::find_if(trainer->state().buckets, &FlatBucket::tied)->kept.weights;
    std::string bytes(table.bytes(), 0);
    trainer->executor().Download(bytes.data(), table);
    EXPECT_TRUE(bytes == world.Broadcast(bytes));
  });
}

}  // namespace
}  // namespace lockstep::test
