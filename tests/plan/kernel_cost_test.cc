#include "plan/kernel_cost.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "compiler/compile.h"
#include "kernels/attention_pairs.h"
#include "tests/plan/planning.h"

namespace lockstep::test {
namespace {

// The price of one rank's kernels of that name in a step.
double PriceOf(std::string_view name, const ClusterSpec& spec, const std::string& words) {
  const Settings s = SettingsOf("model.layers=1 " + words);
  const Job job = Must(ResolveJob(s, Must(ResolveModel(s.model)), Must(HardwareOf(spec, s))));
  const Program program = Compile(job, 0).program;
  double seconds = 0;
  for (const Instruction& i : program[kGradients]) {
    if (i.name() == name)
      seconds += KernelSeconds(i, program.buffers, spec, s.plan.document_tokens);
  }
  return seconds;
}

TEST(PlannedDocuments, LeaveThePairsOfDocumentsThatEndAtRandom) {
  constexpr int kLength = 256;
  constexpr int kMean = 40;
  std::mt19937 random(1);
  std::vector<int32_t> ends(4000 * kLength);
  for (int64_t i = std::ssize(ends) - 1; i >= 0; --i) {
    const auto next = static_cast<int32_t>(i % kLength + 1);
    ends[i] = next == kLength || random() % kMean == 0 ? next : ends[i + 1];
  }
  for (const int window : {0, 30}) {
    for (const kernels::AttentionMask& mask :
         {kernels::AttentionMask{{.length = kLength, .options = {.window = window}}},
          kernels::AttentionMask{{.length = 64, .options = {.window = window}, .causal = false},
                                 {.first_query = 128, .first_key = 64}}}) {
      const double drawn = mask.ShareWithinDocuments(ends, kLength);
      EXPECT_NEAR(mask.LikelyShare(kMean), drawn, 0.03 * drawn) << window;
    }
  }
}

TEST(PlannedDocuments, ShortenAStepAndItsFlopsOnlyIfTheyAreMasked) {
  for (const char* cluster : {"dgx-h100", "dgx-a100", "cpu"}) {
    const auto plan = [&](const std::string& words) {
      return PlanOn(Must(FindCluster(cluster)),
                    SettingsOf("model.from=llama3-1b model.layers=1 data.seq_len=32768 " + words));
    };
    const Plan whole = plan("data.mask_documents=true");
    const Plan cut = plan("data.mask_documents=true plan.document_tokens=1");
    EXPECT_LT(cut.step_s, 0.9 * whole.step_s) << cluster;
    EXPECT_EQ(plan("plan.document_tokens=1").step_s, plan("").step_s) << cluster;
    // Of half the sequence, a query keeps one key, for three passes of two GEMMs of width 2048.
    const auto flops = [](const Plan& p) {
      return p.mfu() * 1e12 * p.spec.peak_tflops / p.tokens_per_s();
    };
    EXPECT_NEAR(flops(whole) - flops(cut), (32768 / 2.0 - 1) * 3 * 4 * 2048.0, 1) << cluster;
  }
}

TEST(PlannedDocuments, TakeASlowerKernelThanCudnnsOnAnA100) {
  const ClusterSpec a100 = Must(FindCluster("dgx-a100"));
  const std::string words = "model.from=llama3-8b data.seq_len=8192 ";
  for (const char* name : {"attention", "attention_backward"}) {
    EXPECT_GT(PriceOf(name, a100, words + "data.mask_documents=true"),
              1.5 * PriceOf(name, a100, words));
  }
}

// Hopper's kernel takes 8,192 tokens in one pass. 8,184 go to cuDNN, or with masked documents to
// Hopper's several passes, which are slower still.
TEST(PlannedAttention, IsSlowerWhereCudnnTakesTheBackwardPass) {
  const auto price = [](const std::string& words) {
    return PriceOf("attention_backward", Must(FindCluster("dgx-h100")),
                   "model.from=llama3-8b " + words);
  };
  EXPECT_GT(price("data.seq_len=8184"), price("data.seq_len=8192"));
  EXPECT_LT(price("data.seq_len=8184"), price("data.seq_len=8184 data.mask_documents=true"));
}

TEST(PlannedExperts, CostALaunchEachAndAWaitWhereTheyRunOneByOne) {
  const auto launches = [](const char* cluster, const char* name, int experts, int width = 4096) {
    const std::string words =
        Cat("model.from=mixtral-8x7b model.expert_ffn=", width, " model.experts=", experts);
    ClusterSpec spec = Must(FindCluster(cluster));
    const double before = PriceOf(name, spec, words);
    spec.launch_us += 1e6;
    return std::llround(PriceOf(name, spec, words) - before);
  };
  for (const char* name : {"grouped_matmul", "activated_grouped_matmul"}) {
    const int64_t kernels = launches("dgx-h100", name, 8);
    ASSERT_GT(kernels, 0);
    EXPECT_EQ(launches("dgx-h100", name, 24), kernels);
    EXPECT_EQ(launches("dgx-a100", name, 24), launches("dgx-a100", name, 8));
    EXPECT_EQ(launches("dgx-a100", name, 24, 4095) - launches("dgx-a100", name, 8, 4095),
              16 * kernels);
    EXPECT_GT(launches("dgx-a100", name, 8, 4095), (8 + 1) * kernels);
  }
}

}  // namespace
}  // namespace lockstep::test
