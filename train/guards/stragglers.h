#pragma once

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
  // The ranks that have now been slow several times in a row.
  std::vector<SlowRank> EndStep(double step_seconds, double data_seconds);

 private:
  // Each rank's usual time: the median of its stage's other ranks, or if alone, its own best.
  std::vector<double> UsualSeconds(const std::vector<double>& seconds);

  Trainer& trainer_;
  const World& world_;
  std::unique_ptr<Stamps> stamps_;  // in a step that is timed
  Executor::Observation observation_;
  std::vector<int> strikes_;  // by rank
  std::vector<double> best_;  // by rank
  bool suspicious_ = false;
};

}  // namespace lockstep
