#include "train/guards/stragglers.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr int64_t kStepsBetweenSamples = 10;
constexpr int kStrikes = 3;
// A delay below either bound is noise, or does no harm.
constexpr double kLeastShareOfStep = 0.05;
constexpr double kLeastSeconds = 0.01;

}  // namespace

StragglerDetector::StragglerDetector(Trainer& trainer, const World& world)
    : trainer_(trainer), world_(world), strikes_(world.size()), best_(world.size(), INFINITY) {}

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
  std::vector<double> seconds;
  for (const int64_t nanoseconds : world_.AllGather(std::llround(1e9 * own)))
    seconds.push_back(static_cast<double>(nanoseconds) / 1e9);
  const double least = std::max(kLeastSeconds, kLeastShareOfStep * world_.Longest(step_seconds));

  const std::vector<double> usual = UsualSeconds(seconds);
  std::vector<SlowRank> found;
  suspicious_ = false;
  for (int rank = 0; rank < world_.size(); ++rank) {
    const double ratio = seconds[rank] / usual[rank];
    const bool slow =
        ratio > trainer_.job().settings.guard.slow && seconds[rank] - usual[rank] > least;
    strikes_[rank] = slow ? strikes_[rank] + 1 : 0;
    if (strikes_[rank] >= kStrikes) found.push_back({rank, ratio});
    suspicious_ = suspicious_ || (slow && strikes_[rank] < kStrikes);
  }
  return found;
}

std::vector<double> StragglerDetector::UsualSeconds(const std::vector<double>& seconds) {
  const Mesh& mesh = trainer_.job().mesh;
  std::vector<std::vector<double>> stages(mesh.pipeline);
  for (int rank = 0; rank < mesh.ranks(); ++rank)
    stages[mesh.StageOf(rank)].push_back(seconds[rank]);
  for (std::vector<double>& stage : stages) std::ranges::sort(stage);
  std::vector<double> usual;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const std::vector<double>& stage = stages[mesh.StageOf(rank)];
    best_[rank] = std::min(best_[rank], seconds[rank]);
    // For a rank in the slower half, the lower median of all is that of the others.
    usual.push_back(stage.size() > 1 ? stage[(stage.size() - 1) / 2] : best_[rank]);
  }
  return usual;
}

}  // namespace lockstep
