#include "train/guards/loss_trend.h"

#include <gtest/gtest.h>

#include <random>

namespace lockstep::test {
namespace {

TEST(LossTrend, NoiseIsNoRiseButASlowClimbIs) {
  std::mt19937 random(0);
  std::normal_distribution<double> noise(0, 0.1);
  LossTrend trend;
  int rises = 0;
  for (int step = 0; step < 2000; ++step) {
    trend.Note(3 + 300.0 / (step + 50) + noise(random));
    rises += trend.risen ? 1 : 0;
  }
  EXPECT_LT(rises, 20);
  double level = 3.15;
  for (int step = 0; step < 1000; ++step) trend.Note((level += 0.001) + noise(random));
  EXPECT_TRUE(trend.risen);
  EXPECT_FALSE(trend.IsSpike(level, 1.1));
  EXPECT_TRUE(trend.IsSpike(1.2 * level, 1.1));
}

}  // namespace
}  // namespace lockstep::test
