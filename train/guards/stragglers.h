#pragma once

#include <cmath>
#include <vector>

#include "core/device/stamps.h"
#include "train/trainer.h"

namespace lockstep {

struct SlowRank {
  int rank = 0;
  double ratio = 0;  // of its time to the usual one
};

// Finds stragglers. A step takes all ranks equally long, so in sampled steps this times each rank's
// own work: its kernels and its wait for data. All methods are collective.
class StragglerDetector {
 public:
  StragglerDetector(Trainer& trainer, const World& world);

  void BeginStep(int64_t step);
  // The ranks that have now been slow several times in a row, on the root.
  std::vector<SlowRank> EndStep(double step_seconds, double data_seconds);

 private:
  // This rank's usual time: the median of its stage's other ranks, or if alone, its own best.
  double UsualSeconds(double own);

  Trainer& trainer_;
  const World& world_;
  World stage_;
  std::unique_ptr<Stamps> stamps_;  // in a step that is timed
  Executor::Observation observation_;
  int strikes_ = 0;
  double best_ = INFINITY;
  bool suspicious_ = false;
};

}  // namespace lockstep
