#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

// What is left of a decay that resumes at `height`, after the share `gone` of its remaining steps.
double Decayed(DecayShape shape, double height, double gone) {
  if (shape == DecayShape::kLinear) return height * (1 - gone);
  if (shape == DecayShape::kSqrt) return 1 - std::sqrt(std::lerp(std::pow(1 - height, 2), 1, gone));
  const double angle = std::acos(2 * height - 1);
  return (1 + std::cos(angle + (std::numbers::pi - angle) * gone)) / 2;
}

double Height(const OptimizerSettings& optimizer, int64_t step, int64_t steps,
              const ScheduleAnchor& anchor) {
  if (step <= optimizer.warmup_steps || optimizer.schedule == RateSchedule::kConstant) return 1;
  if (optimizer.decay_until > optimizer.warmup_steps) steps = optimizer.decay_until;
  const bool cosine = optimizer.schedule == RateSchedule::kCosine;
  const int64_t decay_steps = optimizer.decay_steps.value_or(
      std::llround(optimizer.decay_fraction * static_cast<double>(steps)));
  const int64_t stable = cosine ? 1 : steps - decay_steps;
  const auto start = std::max<int64_t>({optimizer.warmup_steps, stable, anchor.step, 1});
  const double height = optimizer.warmup_steps > anchor.step ? 1 : anchor.height;
  if (step <= start) return height;
  if (step >= steps) return 0;
  return Decayed(cosine ? DecayShape::kCosine : optimizer.decay_shape, height,
                 static_cast<double>(step - start) / static_cast<double>(steps - start));
}

}  // namespace

double LearningRate(const OptimizerSettings& optimizer, int64_t step, int64_t steps,
                    const ScheduleAnchor& anchor) {
  if (step > optimizer.warmup_steps) {
    return optimizer.lr *
           std::lerp(optimizer.final_lr_ratio, 1, Height(optimizer, step, steps, anchor));
  }
  const auto done = static_cast<double>(step - anchor.step);
  const auto left = static_cast<double>(optimizer.warmup_steps - step);
  return optimizer.lr * (anchor.rate * left + done) / (done + left);
}

ScheduleAnchor AnchorAt(const OptimizerSettings& optimizer, int64_t step, int64_t steps,
                        const ScheduleAnchor& anchor) {
  if (step == anchor.step) return anchor;
  OptimizerSettings unit = optimizer;
  unit.lr = 1;
  return {step, LearningRate(unit, step, steps, anchor), Height(optimizer, step, steps, anchor)};
}

}  // namespace lockstep
