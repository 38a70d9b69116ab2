#include "runtime/cuda_graphs.h"

#include "kernels/experts.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

TEST(RunsForGraphs, HoldOnlyKernelsThatNeedNeitherTheHostNorAWait) {
  const Job job =
      Must(SmallJob("run.precision=bf16 model.experts=4 parallel.expert=2 parallel.zero=3 "
                    "memory.expert_rows=0.5",
                    4, DeviceKind::kCuda));
  const Program program = Compile(job, 0).program;
  const auto runs = RunsOfShortKernels(program[kGradients], program.buffers, job.hardware.target);
  EXPECT_GT(runs.size(), 10U);
  for (const auto run : runs) {
    for (const Instruction& i : run) {
      EXPECT_FALSE(i.communicates() || i.As<kernels::Experts>() || i.kernel->traits().downloads)
          << i.Describe();
      EXPECT_TRUE(&i == run.data() || i.after.empty()) << i.Describe();
    }
  }
}

TEST(RunsForGraphs, AreLeftOutWhereKernelsAreLong) {
  const auto share = [](const std::string& words) {
    const Job job = Must(SmallJob("run.precision=bf16 " + words, 1, DeviceKind::kCuda));
    const Program program = Compile(job, 0).program;
    size_t kernels = 0;
    for (const auto run :
         RunsOfShortKernels(program[kGradients], program.buffers, job.hardware.target))
      kernels += run.size();
    return static_cast<double>(kernels) / static_cast<double>(program[kGradients].size());
  };
  EXPECT_GT(share(""), 0.99);
  EXPECT_EQ(share("model.hidden=4096 model.heads=32 model.ffn=16384 data.seq_len=8192"), 0);
}

using RanksGraphs = Training;
LS_ON_BOTH_DEVICES(RanksGraphs);

// The second step captures the graphs, and the later ones replay them on other tokens.
TEST_P(RanksGraphs, ChangeNoBit) {
  if (GetParam() == DeviceKind::kCpu) GTEST_SKIP() << "only CUDA has graphs";
  for (const auto& [ranks, model] :
       {std::pair{1, "model.experts=4 optimizer.name=muon"},
        {1, "run.precision=fp8 model.dropout=0.1"},
        {2, "model.experts=4 parallel.expert=2 memory.expert_rows=0.5 parallel.zero=3"}}) {
    const std::string words =
        Cat("run.precision=bf16 run.deterministic=true ", model, " run.cuda_graphs=");
    const Outcome replayed = Train(ranks, words + "true", nullptr, 4);
    const Outcome launched = Train(ranks, words + "false", nullptr, 4);
    EXPECT_TRUE(replayed.gradients == launched.gradients) << model;
    EXPECT_TRUE(replayed.weights == launched.weights) << model;
  }
}

}  // namespace
}  // namespace lockstep::test
