#pragma once

#include <cstdint>
#include <deque>

namespace lockstep {

// What is usual for a run's loss on its present data. Checkpoints hold it, so a resumed run decides
// as an unbroken one does.
struct LossTrend {
  // What a step tells of the weights that it began with, from worst to best.
  enum Verdict {
    kDead,    // no better than a guess, and without a gradient
    kBroken,  // risen, and no better than a guess
    kRisen,
    kSound,
  };

  // The median of the recent losses.
  double Usual() const;
  // Whether a loss is above `factor` times the usual one. A factor of 0 finds no spikes.
  bool IsSpike(double loss, double factor) const;
  // The gradient norm above which an update is an outlier: `factor` times the recent median. A
  // factor of 0 sets no limit.
  double NormLimit(double factor) const;
  // Outliers count too, so that norms which stay high become the usual ones.
  void NoteNorm(double grad_norm);
  // Takes in a finite step of a model with `vocab` ids.
  Verdict Note(double loss, double grad_norm, int64_t vocab);

  int64_t since = 0;  // the step after which the data last changed
  std::deque<double> recent;
  double best = 0;     // the lowest level that the loss has had
  double ceiling = 0;  // that level, with room for its noise
  bool risen = false;  // whether the last step was other than sound
  std::deque<double> norms;
};

}  // namespace lockstep
