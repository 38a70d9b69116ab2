#pragma once

#include "compiler/job.h"
#include "dist/cluster.h"

namespace lockstep {

// The job on these ranks, with what was `auto` decided by the cluster's figures and the memory that
// is free. Collective.
StatusOr<Job> ChooseJob(const Settings& settings, const Model& model, const Cluster& cluster);

}  // namespace lockstep
