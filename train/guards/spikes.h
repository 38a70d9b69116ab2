#pragma once

#include <deque>
#include <string>

#include "checkpoint/manifest.h"
#include "core/settings.h"
#include "dist/world.h"

namespace lockstep {

// Tells a spike of the loss from its usual noise. Its memory is the run's metrics, so a resumed run
// decides as an unbroken one does.
class Spikes {
 public:
  explicit Spikes(const GuardSettings& guard) : guard_(guard) {}

  // Reads the metrics up to `progress`, and moves its cursors past batches that a rollback to this
  // very step gave up. Collective.
  void Recall(const std::string& dir, const World& world, Progress& progress);

  // Takes note of a loss unless it is a spike.
  bool IsSpike(double loss);
  double usual() const;
  int64_t rollbacks() const { return rollbacks_; }

 private:
  void Note(double loss);

  const GuardSettings& guard_;
  std::deque<double> recent_;
  int64_t rollbacks_ = 0;
};

}  // namespace lockstep
