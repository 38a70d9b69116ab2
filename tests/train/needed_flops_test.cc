#include "train/metrics/needed_flops.h"

#include "compiler/compile.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

// One block of 4 heads of 8, and two sequences of 32 tokens.
std::string WindowedBlock(int window) {
  return Cat(
      "model.from=olmo3-7b model.layers=1 model.heads=4 model.kv_heads=2 model.head_dim=8 "
      "data.seq_len=32 data.global_batch=2 data.mask_documents=true data.eos=0 model.window=",
      window, " ");
}

Batch DocumentsOf(const std::vector<int>& lengths) {
  Batch batch;
  for (const int length : lengths) {
    for (int at = 0; at < 32; ++at) batch.ends.push_back(at / length * length + length);
  }
  return batch;
}

// With documents of 4 and of 8 tokens, under a window of 6. A pair costs 12 FLOPs a feature.
constexpr double kPairsOfOneDocument = 21 + 26 * 6;
constexpr double kSkippedFlops = 12 * 4 * 8 * (2 * kPairsOfOneDocument - 8 * 10 - 4 * 33);

TEST(NeededFlops, OfKernelsLeaveOutOtherDocumentsAtEveryLayout) {
  for (const int ranks : {1, 2, 4}) {
    const Job job = Must(SmallJob(Cat(WindowedBlock(6), "parallel.context=", ranks), ranks));
    KernelFlops flops(DocumentsOf({4, 8}), 32);
    double skipped = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const Program program = Compile(job, rank).program;
      for (const Instruction& i : program[kGradients])
        skipped += i.kernel ? i.kernel->flops() - flops.Of(i) : 0;
    }
    // The blocks on the diagonal count as half a square at most, which a ring has more of.
    const double rounding = ranks == 1 ? 1e-6 : 12 * 4 * 8 * 32;
    EXPECT_NEAR(skipped, kSkippedFlops, rounding) << ranks;
  }
}

using RanksNeededFlops = Training;
LS_ON_BOTH_DEVICES(RanksNeededFlops);

TEST_P(RanksNeededFlops, OfAStepFollowAllRanksDocuments) {
  OnRanks(2, [&](const World& world) {
    const Job job = Must(SmallJob(WindowedBlock(6), 2));
    const StepFlops flops(job);
    EXPECT_EQ(flops.ShareOf(DocumentsOf({32}), world), 1);
    EXPECT_NEAR(flops.ShareOf(DocumentsOf({world.is_root() ? 4 : 8}), world),
                1 - kSkippedFlops / (64 * job.FlopsPerToken()), 1e-9);
  });
}

}  // namespace
}  // namespace lockstep::test
