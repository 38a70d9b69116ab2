#include "train/guards/loss_trend.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace lockstep::test {
namespace {

constexpr int64_t kVocab = 50000;

TEST(LossTrend, AGuessIsSoundOnlyWithAGradient) {
  const double guess = std::log(kVocab);
  LossTrend trend;
  EXPECT_EQ(trend.Note(guess, 2, kVocab), LossTrend::kSound);
  EXPECT_EQ(trend.Note(guess, 0, kVocab), LossTrend::kDead);
  EXPECT_EQ(trend.Note(0, 0, kVocab), LossTrend::kSound);
}

TEST(LossTrend, NoiseIsNoRiseButASlowClimbIs) {
  std::mt19937 random(0);
  std::normal_distribution<double> noise(0, 0.1);
  LossTrend trend;
  int rises = 0;
  for (int step = 0; step < 2000; ++step) {
    const double loss = 3 + 300.0 / (step + 50) + noise(random);
    rises += trend.Note(loss, 1, kVocab) == LossTrend::kSound ? 0 : 1;
  }
  EXPECT_LT(rises, 20);
  double level = 3.15;
  for (int step = 0; step < 1000; ++step) {
    level += 0.001;
    trend.Note(level + noise(random), 1, kVocab);
  }
  EXPECT_EQ(trend.Note(level, 1, kVocab), LossTrend::kRisen);
  EXPECT_EQ(trend.Note(11, 1, kVocab), LossTrend::kBroken);
  EXPECT_FALSE(trend.IsSpike(level, 1.1));
  EXPECT_TRUE(trend.IsSpike(1.2 * level, 1.1));
}

}  // namespace
}  // namespace lockstep::test
