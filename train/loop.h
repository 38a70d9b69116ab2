#pragma once

#include "dist/cluster.h"
#include "dist/watchdog.h"
#include "train/ending.h"
#include "train/inputs.h"
#include "train/report.h"
#include "train/saves.h"

namespace lockstep {

// What the loop works with. Only the root has a report.
struct Run {
  const Settings& settings;
  const World& world;
  const Cluster& cluster;
  Trainer& trainer;
  Inputs& inputs;
  Saves& saves;
  Watchdog& watchdog;
  std::optional<Report>& report;
};

// Trains from `progress` on, which has a cursor for each source of the training data. Collective.
StatusOr<Ending> Loop(const Run& run, Progress progress);

}  // namespace lockstep
