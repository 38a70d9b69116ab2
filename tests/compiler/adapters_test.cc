#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "plan/search.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"
#include "tests/support/training.h"

// What LoRA and distillation promise of their Programs.
namespace lockstep::test {
namespace {

constexpr const char* kSmallTeacher = " model.vocab=257 distill.teacher=tests/reference/qwen3 ";

// Those of the layers' passes, without the sums of gradients.
std::vector<std::string> CollectivesOfPasses(const std::string& words, int ranks) {
  std::vector<std::string> all;
  for (const Instruction& i : Compile(Must(SmallJob(words, ranks)), 0).program[kGradients]) {
    if (i.meets_others() && i.origin.layer > 1)
      all.push_back(Cat(i.Describe(), " ", i.operands[0].tensor.bytes()));
  }
  return all;
}

TEST(Lora, AddsNoCollectiveToThePasses) {
  for (const std::string layout : {"parallel.tensor=4", "parallel.tensor=4 parallel.sequence=true",
                                   "model.experts=4 parallel.expert=2 parallel.expert_tensor=2"}) {
    const std::vector<std::string> usual = CollectivesOfPasses(layout, 4);
    EXPECT_FALSE(usual.empty());
    EXPECT_EQ(CollectivesOfPasses(layout + " lora.rank=4", 4), usual) << layout;
  }
}

TEST(Lora, ActivationsStayEpiloguesOfTheirGemms) {
  const Program program =
      Compile(Must(SmallJob("lora.rank=8 lora.quantize=nf4 data.micro_batch=12", 1)), 0).program;
  EXPECT_EQ(Count(program[kGradients], "adapted_matmul+activation"), 4);
}

TEST(Lora, TheBaseIsHeldOnceAndHasNoOtherState) {
  const std::string words =
      "model.hidden=256 model.ffn=512 model.vocab=256 run.precision=bf16 lora.rank=4 "
      "lora.quantize=";
  for (const bool in_nf4 : {false, true}) {
    const Job job = Must(SmallJob(words + (in_nf4 ? "nf4" : "none"), 1));
    int64_t adapters = 0;
    int64_t base_bytes = 0;
    for (const LogicalTensor& t : job.model.graph->tensors) {
      adapters += t.is_adapter() ? t.size() : 0;
      if (t.fixed())
        base_bytes += in_nf4 && t.use == LogicalTensor::kHidden ? t.size() * 9 / 16 : 2 * t.size();
    }
    const Program program = Compile(job, 0).program;
    EXPECT_EQ(program.Bytes(Role::kWeights), base_bytes + 2 * adapters);
    EXPECT_EQ(program.Bytes(Role::kGradients), 4 * adapters);
    EXPECT_EQ(program.Bytes(Role::kOptimizer), 12 * adapters);
  }
}

TEST(Lora, Llama70bFitsOneCardInNf4) {
  const auto plan = [](const std::string& quantize) {
    return Must(PlanOf(Must(ReadWords(
        "model.from=llama3-70b data.seq_len=4096 memory.recompute=full plan.cluster=dgx-h100 "
        "lora.rank=16 lora.quantize=" +
        quantize))));
  };
  EXPECT_TRUE(plan("nf4").fits);
  EXPECT_FALSE(plan("none").fits);
}

TEST(Distillation, NoBufferHoldsMoreLogitsThanAChunkOfOneRanksSlice) {
  const std::string words =
      Cat(kSmallTeacher, "data.micro_batch=12 memory.loss_chunk=16 parallel.tensor=2");
  const Program program = Compile(Must(SmallJob(words, 2)), 0).program;
  int64_t tokens = 0;
  for (const Instruction& i : program[kGradients]) {
    if (i.name() != std::string("distillation_loss")) continue;
    tokens += i.operands[0].tensor.rows;
    for (const Operand& logits : {i.operands[0], i.operands[1]})
      EXPECT_EQ(program.buffers[logits.tensor.buffer].bytes, 16 * 128 * 4);
  }
  EXPECT_EQ(tokens, 12 * 24);
}

TEST(Distillation, TheTeacherAddsItsForwardPassAndNothingToEvaluation) {
  const auto program = [](const std::string& words) {
    return Compile(Must(SmallJob(words + " data.valid=synthetic", 1)), 0).program;
  };
  const Program alone = program("model.vocab=257");
  const Program taught = program(kSmallTeacher);
  const Program teacher = program(
      "model.from=tests/reference/qwen3 model.layers=0 model.hidden=0 model.ffn=0 model.vocab=0");
  EXPECT_EQ(Flops(taught[kGradients]), Flops(alone[kGradients]) + Flops(teacher[kEvaluate]));
  EXPECT_EQ(Flops(taught[kEvaluate]), Flops(alone[kEvaluate]));
  EXPECT_EQ(taught.Bytes(Role::kOptimizer), alone.Bytes(Role::kOptimizer));
  EXPECT_EQ(taught.Bytes(Role::kGradients), alone.Bytes(Role::kGradients));
}

using RanksWithAdapters = Training;
LS_ON_BOTH_DEVICES(RanksWithAdapters);

TEST_P(RanksWithAdapters, StartAsTheirBaseDoes) {
  const Outcome adapted = Train(1, "lora.rank=16");
  const Outcome base = Train(1, "");
  if (!Everyone().is_root()) return;
  EXPECT_NEAR(adapted.result.loss, base.result.loss, 1e-6);
  const std::string linear = "model.layers.1.mlp.down_proj.lora_";
  EXPECT_THAT(adapted.weights.at(linear + "B.weight"), testing::Each(0));
  const auto [low, high] = std::ranges::minmax(adapted.weights.at(linear + "A.weight"));
  for (const float end : {-low, high})
    EXPECT_THAT(end * std::sqrt(48.0), testing::AllOf(testing::Gt(0.98), testing::Le(1)));
}

// With widths that are multiples of 8, a GPU takes its grouped GEMMs.
TEST_P(RanksWithAdapters, AndATeacherPassVerifyInBf16) {
  const std::string words = Cat(
      kSmallTeacher,
      "run.precision=bf16 data.micro_batch=6 model.layers=1 model.experts=4 model.expert_ffn=32 "
      "lora.rank=8 lora.alpha=16 lora.quantize=nf4 parallel.expert=2 memory.expert_rows=0.7");
  EXPECT_EQ(VerdictOf(2, words, nullptr, 6), "");
}

}  // namespace
}  // namespace lockstep::test
