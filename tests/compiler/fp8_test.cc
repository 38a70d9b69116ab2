#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

constexpr const char* kFp8 = "run.precision=fp8 data.micro_batch=2 ";

Program Fp8Program(const std::string& words, int ranks = 1) {
  return Compile(Must(SmallJob(kFp8 + words, ranks)), 0).program;
}

TEST(Fp8Program, AllProductsOfTheBlocksAreInFp8AndNoOthers) {
  int products = 0;
  for (const Instruction& i : Fp8Program("")[kGradients]) {
    if (!std::string(i.name()).starts_with("matmul")) continue;
    DType expected = i.origin.phase == Phase::kForward ? DType::kE4M3 : DType::kE5M2;
    if (i.origin.layer == 3) expected = DType::kBf16;
    EXPECT_EQ(i.operands[0].tensor.dtype, expected);
    ++products;
  }
  EXPECT_EQ(products, 6 * 3 * (2 * 4 + 1));
}

// Six micro-batches go through two blocks of four linears.
TEST(Fp8Program, EachValueIsCastOnceAndOnlyAttentionLeavesItsBoundsToAnotherKernel) {
  const Program program = Fp8Program("");
  EXPECT_EQ(Count(program[kGradients], "cast"), 6 * 2 * 4 * 2 + 2 * 4);
  EXPECT_EQ(Count(program[kGradients], "compute_amax"), 6 * 2 * 2);
  EXPECT_EQ(Count(program[kUpdate], "cast"), 2 * 4);
  EXPECT_EQ(Count(Fp8Program("memory.recompute=full")[kGradients], "compute_amax"), 6 * 2 * 2);
}

TEST(Fp8Program, ZeroGathersTheBlocksWeightsAsBytes) {
  const auto gathered = [](const std::string& precision) {
    int64_t bytes = 0;
    for (const Instruction& i :
         Fp8Program("parallel.zero=3 run.precision=" + precision, 2)[kGradients]) {
      if (i.communicates() && i.collective == Collective::kAllGather &&
          i.operands[1].tensor.size() > 6000)
        bytes += i.operands[1].tensor.bytes();
    }
    return bytes;
  };
  EXPECT_GT(gathered("fp8"), 0);
  EXPECT_EQ(2 * gathered("fp8"), gathered("bf16"));
}

TEST(Fp8Program, TensorRanksGatherTheBlocksActivationsAsBytes) {
  int gathers = 0;
  for (const Instruction& i :
       Fp8Program("parallel.tensor=2 parallel.sequence=true", 2)[kGradients]) {
    const bool in_block = i.origin.layer == 1 || i.origin.layer == 2;
    if (!in_block || i.collective != Collective::kAllGather || i.operands[0].tensor.size() == 1)
      continue;
    EXPECT_TRUE(IsFp8(i.operands[0].tensor.dtype)) << i.Describe();
    ++gathers;
  }
  EXPECT_EQ(gathers, 6 * 2 * 6);
}

constexpr const char* kBlocks = "run.precision=fp8 run.fp8_scaling=block data.micro_batch=2 ";

TEST(Fp8Program, BlocksNeedNoAmaxAndActivationsAreCastWithinTheirKernels) {
  const Routine routine = Fp8Program(kBlocks)[kGradients];
  EXPECT_EQ(Count(routine, "block_matmul"), 6 * 2 * 4 * 3);
  EXPECT_EQ(Count(routine, "compute_amax"), 0);
  EXPECT_EQ(Count(routine, "activation+cast_blocks"), 6 * 2 * 2);
  EXPECT_EQ(Count(routine, "cast_blocks"), 6 * 2 * 6 + 2 * 4);
}

TEST(Fp8Program, TokensTravelToTheExpertsInHalfTheBytes) {
  const auto sent = [](const std::string& precision) {
    const Program program = Fp8Program(
        "model.hidden=1024 model.heads=8 model.experts=4 parallel.expert=2 run.precision=" +
            precision,
        2);
    const Routine& routine = program[kGradients];
    return std::ranges::find_if(routine, &Instruction::uneven)
        ->operands[0]
        .tensor.Rows(0, 1)
        .bytes();
  };
  EXPECT_EQ(sent("bf16"), 2048);
  EXPECT_EQ(sent("fp8"), 1024 + 8 * 4);
}

using RanksFp8 = Training;
LS_ON_BOTH_DEVICES(RanksFp8);

// No sum is split before it is cast, so the two round alike.
TEST_P(RanksFp8, DataAndPipelineRanksAgreeClosely) {
  for (const char* layout : {"parallel.zero=1", "parallel.zero=3", "data.micro_batch=3",
                             "parallel.pipeline=2 parallel.schedule=zero-bubble"}) {
    ExpectAsOneRank(kFp8, 2, layout, 1e-2);
  }
}

// ZeRO's shards cut through the blocks.
TEST_P(RanksFp8, BlocksAgreeCloselyWhereNoSumIsSplit) {
  const std::string model = Cat(kBlocks, "model.ffn=144 model.experts=4 model.shared_experts=1 ");
  for (const char* layout : {"parallel.zero=3", "parallel.zero=1 memory.offload=optimizer",
                             "parallel.pipeline=2 parallel.schedule=zero-bubble"}) {
    ExpectAsOneRank(model, 2, layout, 1e-2);
  }
}

TEST_P(RanksFp8, BlocksAddOnlyTheirRoundingToFp32AtRandomLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 3 : 1); ++seed) {
    const Draw draw = DrawJob(seed, std::min(Everyone().size(), 4));
    const std::string words =
        Cat(draw.model, " ", draw.layout, " run.precision=fp8 run.fp8_scaling=block");
    EXPECT_EQ(VerdictOf(draw.ranks, words, nullptr, /*most_batches=*/4), "")
        << draw.ranks << " ranks: " << words;
  }
}

TEST_P(RanksFp8, OtherAxesAddOnlyItsRoundingToFp32) {
  for (const char* layout :
       {"parallel.tensor=2 parallel.sequence=true parallel.tensor_pieces=2 parallel.zero=2",
        "parallel.context=2 parallel.tensor=2"}) {
    EXPECT_EQ(VerdictOf(4, Cat(kGpt2, kFp8, layout)), "") << layout;
  }
  for (const char* rows : {"9", "0.3"}) {
    EXPECT_EQ(
        VerdictOf(
            2, Cat(kFp8,
                   "model.experts=4 model.shared_experts=1 parallel.expert=2 memory.expert_rows=",
                   rows)),
        "");
  }
}

TEST_P(RanksFp8, RecomputationGivesTheSameBits) {
  for (const char* layout :
       {"", "parallel.tensor=2 parallel.sequence=true",
        "run.fp8_scaling=block model.experts=4 model.dense_layers=1 parallel.expert=2"}) {
    const std::string words = Cat(kFp8, layout, " run.deterministic=true memory.recompute=");
    const Outcome saved = Train(2, words + "none", nullptr, 2);
    for (const char* level : {"selective", "full"}) {
      EXPECT_TRUE(Train(2, words + level, nullptr, 2).gradients == saved.gradients)
          << layout << level;
    }
  }
}

// One weight, which one rank owns, is far larger than all others.
TEST_P(RanksFp8, AWeightsBoundCoversAllItsParts) {
  OnRanks(4, [&](const World& world) {
    const auto trainer = Start(Cat(kFp8, "parallel.tensor=2 parallel.zero=3"), world);
    const State& state = trainer->state();
    for (const ShardRect& rect : state.rects) {
      const bool last = rect.first_row + rect.rows == 32 && rect.first_col + rect.cols == 48;
      if (!last || !state.tensors[rect.tensor].name.ends_with("1.mlp.down_proj.weight")) continue;
      const float large = 100;
      trainer->executor().Upload(rect.state.masters.Rows(0, 1), &large);
    }
    trainer->executor().Run(trainer->program()[kRefreshWeights]);
    std::vector<float> amaxes;
    for (const Tensor& amax : state.amaxes) {
      if (amax) trainer->executor().Download(&amaxes.emplace_back(), amax);
    }
    ASSERT_EQ(amaxes.size(), 8U);
    EXPECT_EQ(amaxes[7], 112);
    EXPECT_LT(amaxes[6], 1);
  });
}

}  // namespace
}  // namespace lockstep::test
