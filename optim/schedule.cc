#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {

double LearningRate(const OptimizerSettings& optimizer, int64_t step, int64_t steps) {
  const auto now = static_cast<double>(step);
  const auto end = static_cast<double>(steps);
  const auto warmup = static_cast<double>(optimizer.warmup_steps);
  if (now <= warmup) return optimizer.lr * now / warmup;
  if (optimizer.schedule == RateSchedule::kConstant) return optimizer.lr;

  const bool cosine = optimizer.schedule == RateSchedule::kCosine;
  const double stable = cosine ? 1 : end - std::round(optimizer.decay_fraction * end);
  const double last_at_peak = std::max({warmup, stable, 1.0});
  if (now <= last_at_peak) return optimizer.lr;
  const double gone = (now - last_at_peak) / (end - last_at_peak);
  const double height = cosine ? (1 + std::cos(std::numbers::pi * gone)) / 2 : 1 - gone;
  return optimizer.lr * std::lerp(optimizer.final_lr_ratio, 1, height);
}

}  // namespace lockstep
