#pragma once

#include "compiler/job.h"
#include "dist/cluster.h"

namespace lockstep {

struct Start {
  Cluster cluster;
  Job job;
};

// Checks that the ranks agree, lays them onto the hardware, and resolves the job for it.
// Collective.
StatusOr<Start> StartJob(const Settings& settings, const World& launched);

}  // namespace lockstep
