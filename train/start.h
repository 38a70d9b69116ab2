#pragma once

#include <memory>

#include "compiler/job.h"
#include "dist/cluster.h"
#include "runtime/connections.h"

namespace lockstep {

struct Start {
  Cluster cluster;
  Job job;
  std::shared_ptr<Connections> connections;  // those that were made to measure free memory, if any
};

// Checks that the ranks agree, lays them onto the hardware, and resolves the job for it.
// With `connects`, a choice that depends on free memory is made once the groups are connected, and
// otherwise from the cluster's prices for that. Collective.
StatusOr<Start> StartJob(const Settings& settings, const World& launched, bool connects = false);

// Refuses a job with a later phase that cannot run on these ranks, or whose tensors alone exceed
// the memory that is free. `asked` are the settings that the job started from. Collective.
Status CheckLaterPhases(const Settings& asked, const Start& start);

}  // namespace lockstep
