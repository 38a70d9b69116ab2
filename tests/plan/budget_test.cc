#include "plan/budget.h"

#include <random>

#include "tests/plan/planning.h"

namespace lockstep::test {
namespace {

// A job of 8 ranks whose steps take 10 s.
Budget BudgetOf(const std::string& words) {
  Plan plan =
      Must(PlanOf(SettingsOf("model.from=tiny plan.gpus=8 run.steps=1000 checkpoint.every=100 "
                             "checkpoint.minutes=0 guard.check_every=0 plan.mtbf_hours=0 " +
                             words),
                  Detail::kQuick));
  plan.step_s = 10;
  return Budget::Of(plan);
}

TEST(Budget, CountsWhatARunDoesBesideItsSteps) {
  const Budget plain = BudgetOf("");
  EXPECT_DOUBLE_EQ(plain.steps_s, 1e4);
  EXPECT_EQ(plain.checkpoint_bytes, 12 * plain.parameters);
  EXPECT_EQ(plain.storage_bytes, 3 * plain.checkpoint_bytes);
  EXPECT_EQ(BudgetOf("checkpoint.milestone=500").storage_bytes, 5 * plain.checkpoint_bytes);
  EXPECT_EQ(BudgetOf("checkpoint.every=0").storage_bytes, 0);
  EXPECT_DOUBLE_EQ(BudgetOf("guard.check_every=200").checks_s, 50);
  EXPECT_NEAR(BudgetOf("log.rms_every=100").checks_s, 10 * 10.0 / 3, 0.1);
  EXPECT_DOUBLE_EQ(BudgetOf("data.valid=synthetic eval.every=100 eval.batches=3").validations_s,
                   100);

  const std::string slow = "plan.storage_gb_s=0.001 ";
  const Budget waiting = BudgetOf(slow + "checkpoint.background=false");
  EXPECT_DOUBLE_EQ(waiting.saves_s, 10 * waiting.write_s);
  EXPECT_NEAR(BudgetOf(slow).saves_s, waiting.write_s, 0.01);
  EXPECT_DOUBLE_EQ(BudgetOf(slow + "checkpoint.background=false checkpoint.minutes=10").saves_s,
                   20 * waiting.write_s);
}

TEST(Budget, HasThePublishedActiveParameters) {
  const Plan plan =
      Must(PlanOf(SettingsOf("model.from=mixtral-8x7b data.seq_len=128"), Detail::kQuick));
  EXPECT_NEAR(Budget::Of(plan).active_parameters, 12.9e9, 0.05e9);
}

TEST(Budget, LosesAsMuchToFailuresAsRunsThatAreDrawnAtRandom) {
  const Budget budget = BudgetOf("plan.mtbf_hours=4 plan.restart_minutes=5");
  std::mt19937_64 random(1);
  const auto until_failure = [&] {
    return -1800 * std::log1p(-std::ldexp(static_cast<double>(random() >> 11), -53));
  };
  constexpr int kRuns = 4000;
  double seconds = 0;
  double failures = 0;
  for (int period = 0; period < 10 * kRuns; ++period) {
    for (double needed = 1000;; needed = 300 + 1000) {
      const double lasts = until_failure();
      seconds += std::min(lasts, needed);
      if (lasts >= needed) break;
      ++failures;
    }
  }
  EXPECT_NEAR(seconds / kRuns / budget.total_s(), 1, 0.01);
  EXPECT_NEAR(failures / kRuns / budget.failures, 1, 0.03);
}

}  // namespace
}  // namespace lockstep::test
