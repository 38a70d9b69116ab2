#pragma once

#include <cstdint>
#include <deque>

namespace lockstep {

// What is usual for a run's loss on its present data. Checkpoints hold it, so a resumed run decides
// as an unbroken one does.
struct LossTrend {
  // The median of the recent losses.
  double Usual() const;
  // Whether a loss is above `factor` times the usual one. A factor of 0 finds no spikes.
  bool IsSpike(double loss, double factor) const;
  void Note(double loss);

  int64_t since = 0;  // the step after which the data last changed
  std::deque<double> recent;
  double best = 0;     // the lowest level that the loss has had
  double ceiling = 0;  // that level, with room for its noise
  bool risen = false;  // whether the last loss was above that
};

}  // namespace lockstep
