#include "compiler/compile.h"

#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

Program ProgramOf(const std::string& words, int ranks = 1) {
  return Compile(Must(SmallJob(words, ranks)), 0).program;
}

TEST(Compile, EveryResidualAddIsFusedWithANorm) {
  EXPECT_EQ(Count(ProgramOf("")[kGradients], "add"), 0);
  EXPECT_EQ(Count(ProgramOf("data.micro_batch=12")[kGradients], "norm"), 5);
}

TEST(Compile, SandwichNormsRunAsOneKernel) {
  const Routine routine = ProgramOf("model.from=gemma3-270m data.micro_batch=12")[kGradients];
  EXPECT_EQ(Count(routine, "sandwich_norm"), 4);
}

TEST(Compile, LatentKeysAreWrittenByTheirGemm) {
  const Routine routine =
      ProgramOf("model.from=deepseek-v3 model.head_dim=8 data.micro_batch=12")[kGradients];
  EXPECT_EQ(Count(routine, "latent_keys"), 0);
  EXPECT_EQ(Count(routine, "matmul+latent_keys"), 4);  // each block's runs again going backward
}

TEST(Compile, QueriesAndKeysTurnInOneKernel) {
  EXPECT_EQ(Count(ProgramOf("data.micro_batch=12")[kGradients], "rope"), 4);
}

TEST(Compile, OnlyGradientsThatNoProductWritesAreZeroed) {
  int64_t zeroed = 0;
  const Program program =
      ProgramOf("model.from=mixtral-8x7b model.kv_heads=32 model.head_dim=2 model.expert_ffn=16");
  for (const Instruction& i : program[kGradients]) {
    if (i.name() != std::string_view("zero")) continue;
    const Tensor& t = i.operands[0].tensor;
    if (program.buffers[t.buffer].role == Role::kGradients) zeroed += t.size();
  }
  EXPECT_EQ(zeroed, 128 * 32 + 5 * 64);  // the embedding and the norms, with their padding
}

TEST(Compile, TheWholeLogitsNeverExist) {
  const Program program = ProgramOf("model.vocab=50000 data.seq_len=4096 memory.loss_chunk=256");
  EXPECT_LT(program.Bytes(Role::kPassing), int64_t{4096} * 50000 * 4 / 10);
}

TEST(Compile, AccumulationTakesNoMoreActivationMemory) {
  EXPECT_EQ(ProgramOf("data.global_batch=8").Bytes(Role::kPassing),
            ProgramOf("data.global_batch=1").Bytes(Role::kPassing));
}

TEST(Compile, ReductionsRunBesideTheLastBackwardPass) {
  const Routine routine = ProgramOf("", 2)[kGradients];
  const auto first = std::ranges::find_if(routine, &Instruction::communicates);
  ASSERT_NE(first, routine.end());
  EXPECT_EQ(first[-1].origin.micro_batch, 5);
  const auto multiplies = [](const Instruction& i) {
    return std::string(i.name()).starts_with("matmul");
  };
  EXPECT_EQ(std::count_if(first, routine.end(), multiplies), 8);  // all those of the first block
  for (const Instruction& instruction : routine) EXPECT_TRUE(instruction.after.empty());
}

// 6 for each weight of a product, and 6 · length · heads · head_dim for a layer's causal attention.
TEST(Job, CountsFlops) {
  const double weights = 2 * (32 * 64 + 32 * 32 + 3 * 32 * 48) + 32 * 67;
  EXPECT_DOUBLE_EQ(Must(SmallJob("", 1)).FlopsPerToken(), 6 * (weights + 2 * 24 * 32));
}

TEST(Job, RefusesWhatDoesNotDivideOrIsTooLong) {
  EXPECT_TRUE(Refused(SmallJob("data.micro_batch=5", 2), {"data.global_batch=12", "is: 10"}));
  EXPECT_TRUE(Refused(SmallJob("model.from=gpt2-124m model.heads=4 data.seq_len=1025", 1),
                      {"data.seq_len=1025", "1024"}));
  EXPECT_TRUE(Refused(SmallJob("data.global_batch=1000000", 1), {"limit", "data.micro_batch"}));
}

}  // namespace
}  // namespace lockstep::test
