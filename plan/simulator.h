#pragma once

#include <vector>

#include "plan/tasks.h"

namespace lockstep {

struct SimulationOptions {
  double overlap_cost = 0;  // the share of speed that kernels lose beside a transfer
  bool free_network = false;
  double network_slowness = 1;  // a factor on the time of messages between nodes
};

struct Interval {
  double start = 0;
  double end = 0;
};

// Plays the stages' streams event by event, and returns when each task ran. Transfers of a stage
// that use one tier at once share it equally.
std::vector<std::vector<Interval>> Simulate(const std::vector<Tasks>& stages,
                                            const SimulationOptions& options);

}  // namespace lockstep
