#include "optim/schedule.h"

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace lockstep::test
