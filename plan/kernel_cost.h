#pragma once

#include "graph/program.h"
#include "plan/cluster_spec.h"

namespace lockstep {

struct KernelBound {
  KernelKind kind = KernelKind::kOther;
  double seconds = 0;  // at the device's throughputs, before the kind's efficiency
};

KernelBound BoundOf(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec);

double KernelSeconds(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec);

}  // namespace lockstep
