#include "optim/schedule.h"

#include <gtest/gtest.h>

#include <numbers>

namespace lockstep::test {
namespace {

double Rate(RateSchedule schedule, int64_t warmup, int64_t step, int64_t steps = 100) {
  return LearningRate({.lr = 10, .schedule = schedule, .warmup_steps = warmup}, step, steps);
}

TEST(Schedule, WarmsUpLinearly) {
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kCosine, 20, 1), 0.5);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kWsd, 20, 20), 10);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kConstant, 20, 100), 10);
}

TEST(Schedule, CosineFallsFromThePeakToTheFloor) {
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kCosine, 0, 1), 10);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kCosine, 0, 1, 1), 10);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kCosine, 10, 40), 7.75);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kCosine, 10, 100), 1);
}

TEST(Schedule, WsdHoldsAndThenFallsLinearly) {
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kWsd, 10, 80), 10);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kWsd, 10, 85), 7.75);
  EXPECT_DOUBLE_EQ(Rate(RateSchedule::kWsd, 10, 100), 1);
}

TEST(Schedule, ACooldownHasItsShapeOverItsSteps) {
  OptimizerSettings wsd = {
      .lr = 10, .schedule = RateSchedule::kWsd, .final_lr_ratio = 0, .decay_steps = 36};
  for (const auto& [shape, after_a_quarter] :
       {std::pair(DecayShape::kLinear, 7.5),
        {DecayShape::kSqrt, 5.0},
        {DecayShape::kCosine, 5 + 2.5 * std::numbers::sqrt2}}) {
    wsd.decay_shape = shape;
    EXPECT_DOUBLE_EQ(LearningRate(wsd, 64, 100), 10);
    EXPECT_NEAR(LearningRate(wsd, 73, 100), after_a_quarter, 1e-12);
    EXPECT_NEAR(LearningRate(wsd, 100, 100), 0, 1e-12);
    // From an anchor within the decay, the same curve goes on.
    EXPECT_NEAR(LearningRate(wsd, 90, 100, AnchorAt(wsd, 73, 100, {})), LearningRate(wsd, 90, 100),
                1e-12);
  }
}

TEST(Schedule, TokensEndWithTheFirstStepThatReachesThem) {
  const DataSettings data = {.seq_len = 3, .global_batch = 8, .ramp = {2, 4}, .ramp_until = {3, 5}};
  for (const Outset outset : {Outset{}, Outset{4, 7}, Outset{9, 100}}) {
    for (int64_t tokens = 1; tokens < 200; ++tokens) {
      Outset at = outset;
      while (at.tokens < tokens) at.tokens += data.seq_len * data.BatchAt(++at.step);
      EXPECT_EQ(data.StepReaching(tokens, outset), at.step) << tokens;
    }
  }
}

TEST(Schedule, ALongerRunGoesOnFromItsRateToTheFloor) {
  const OptimizerSettings cosine = {.lr = 10, .warmup_steps = 10};
  const ScheduleAnchor half = AnchorAt(cosine, 55, 100, {});
  EXPECT_DOUBLE_EQ(LearningRate(cosine, 55, 355, half), 5.5);
  EXPECT_DOUBLE_EQ(LearningRate(cosine, 155, 355, half), 3.25);  // at 120 degrees
  EXPECT_DOUBLE_EQ(LearningRate(cosine, 355, 355, half), 1);
  EXPECT_DOUBLE_EQ(LearningRate(cosine, 101, 300, AnchorAt(cosine, 100, 100, {})), 1);

  const OptimizerSettings wsd = {.lr = 10, .schedule = RateSchedule::kWsd};
  const ScheduleAnchor stable = AnchorAt(wsd, 50, 100, {});
  for (const int step : {51, 160, 180})
    EXPECT_EQ(LearningRate(wsd, step, 200, stable), LearningRate(wsd, step, 200));
  EXPECT_DOUBLE_EQ(LearningRate(wsd, 160, 200, AnchorAt(wsd, 90, 100, {})), 5.5);
}

TEST(Schedule, ACooldownStartsAtItsBranch) {
  const OptimizerSettings trunk = {.lr = 10, .schedule = RateSchedule::kConstant};
  const OptimizerSettings wsd = {.lr = 10, .schedule = RateSchedule::kWsd};
  const ScheduleAnchor branch = AnchorAt(trunk, 90, 1000, {});
  EXPECT_DOUBLE_EQ(LearningRate(wsd, 91, 100, branch), 9.1);
  EXPECT_DOUBLE_EQ(LearningRate(wsd, 100, 100, branch), 1);
}

TEST(Schedule, AnotherWarmUpRisesFromTheRateThatItFinds) {
  const ScheduleAnchor end = AnchorAt({.lr = 10}, 100, 100, {});
  const OptimizerSettings again = {.lr = 10, .warmup_steps = 110};
  EXPECT_DOUBLE_EQ(LearningRate(again, 101, 200, end), 1.9);
  EXPECT_DOUBLE_EQ(LearningRate(again, 110, 200, end), 10);
  EXPECT_DOUBLE_EQ(LearningRate(again, 155, 200, end), 5.5);
}

}  // namespace
}  // namespace lockstep::test
