#include "train/guards/loss_trend.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lockstep {
namespace {

constexpr int64_t kWindow = 32;
constexpr int64_t kFewestLosses = 8;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? 0 : values[values.size() / 2];
}

}  // namespace

double LossTrend::Usual() const { return Median({recent.begin(), recent.end()}); }

bool LossTrend::IsSpike(double loss, double factor) const {
  return factor > 0 && std::ssize(recent) >= kFewestLosses && loss > factor * Usual();
}

double LossTrend::NormLimit(double factor) const {
  if (factor == 0 || std::ssize(norms) < kFewestLosses) return INFINITY;
  return factor * Median({norms.begin(), norms.end()});
}

void LossTrend::NoteNorm(double grad_norm) {
  norms.push_back(grad_norm);
  if (std::ssize(norms) > kWindow) norms.pop_front();
}

LossTrend::Verdict LossTrend::Note(double loss, double grad_norm, int64_t vocab) {
  // Weights that have blown up may still give a finite step: their norms overflow, which leaves
  // even logits and no gradient.
  const bool guesses = loss > 0.99 * std::log(static_cast<double>(vocab));
  Verdict verdict = kSound;
  if (!recent.empty() && loss > ceiling) verdict = guesses ? kBroken : kRisen;
  if (guesses && grad_norm < 1e-6) verdict = kDead;
  risen = verdict != kSound;
  recent.push_back(loss);
  if (std::ssize(recent) > kWindow) recent.pop_front();
  const double level =
      Median({recent.end() - std::min(kFewestLosses, std::ssize(recent)), recent.end()});
  if (recent.size() > 1 && level >= best) return verdict;
  // Steps from one loss to the next tell the noise, even while the loss falls.
  std::vector<double> steps;
  for (size_t i = 1; i < recent.size(); ++i) steps.push_back(std::abs(recent[i] - recent[i - 1]));
  best = level;
  ceiling = level + std::max(0.02 + 0.05 * level, 4 * Median(steps));
  return verdict;
}

}  // namespace lockstep
