#include "train/guards/stragglers.h"

#include <algorithm>
#include <numeric>

#include "core/bytes.h"

namespace lockstep {
namespace {

constexpr int64_t kStepsBetweenSamples = 10;
constexpr int kStrikes = 3;
// A delay below either bound is noise, or does no harm.
constexpr double kLeastShareOfStep = 0.05;
constexpr double kLeastSeconds = 0.01;

// Bisects to within a thousandth, so that no rank needs the others' values.
int64_t LowerMedian(int64_t own, const World& world) {
  int64_t low = world.Min(own);
  int64_t high = world.Max(own);
  while (high - low > high / 1000) {
    const int64_t middle = std::midpoint(low, high);
    const bool enough = 2 * world.Sum(own <= middle ? 1 : 0) >= world.size();
    high = enough ? middle : high;
    low = enough ? low : middle + 1;
  }
  return high;
}

}  // namespace

StragglerDetector::StragglerDetector(Trainer& trainer, const World& world)
    : trainer_(trainer),
      world_(world),
      stage_(world.Split(trainer.job().mesh.StageOf(world.rank()))) {}

void StragglerDetector::BeginStep(int64_t step) {
  if (trainer_.job().settings.guard.slow == 0 || world_.size() == 1) return;
  if (step % kStepsBetweenSamples != 3 && !suspicious_) return;  // not the first, nor a round one
  stamps_ = NewStamps(trainer_.job().device());
  const auto before = [this](const Instruction& instruction, Stream& stream) {
    if (!instruction.communicates()) stamps_->Begin(stream, instruction.name());
  };
  const auto after = [this](const Instruction& instruction, Stream& stream) {
    if (!instruction.communicates()) stamps_->End(stream);
  };
  observation_ = trainer_.executor().Observe({before, after});
}

std::vector<SlowRank> StragglerDetector::EndStep(double step_seconds, double data_seconds) {
  if (std::exchange(observation_, nullptr) == nullptr) return {};
  double own = data_seconds;
  const std::vector<double> stamps = std::exchange(stamps_, nullptr)->Seconds();
  for (size_t i = 0; i < stamps.size(); i += 2) own += stamps[i + 1] - stamps[i];
  const double least = std::max(kLeastSeconds, kLeastShareOfStep * world_.Longest(step_seconds));

  const double usual = UsualSeconds(own);
  const bool slow = own / usual > trainer_.job().settings.guard.slow && own - usual > least;
  strikes_ = slow ? strikes_ + 1 : 0;
  suspicious_ = world_.Any(slow && strikes_ < kStrikes);
  const std::string all = world_.Concatenate(
      strikes_ < kStrikes ? "" : PackValue(world_.rank()) + PackValue(own / usual));
  std::vector<SlowRank> found;
  for (std::string_view left = all; !left.empty();)
    found.push_back({UnpackValue<int>(left), UnpackValue<double>(left)});
  return found;
}

double StragglerDetector::UsualSeconds(double own) {
  best_ = std::min(best_, own);
  // For a rank in the slower half, the lower median of all is that of the others.
  return stage_.size() == 1
             ? best_
             : 1e-9 * static_cast<double>(LowerMedian(std::llround(1e9 * own), stage_));
}

}  // namespace lockstep
