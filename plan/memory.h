#pragma once

#include "compiler/compile.h"
#include "plan/fabric.h"

namespace lockstep {

// What a rank holds on its device.
struct Footprint {
  static Footprint Of(const Program& program, const Job& job, const Fabric& fabric,
                      const ClusterSpec& spec);

  int64_t total() const { return tensors + libraries; }
  bool Fits(const Settings& settings, double memory_gib) const;

  std::array<int64_t, kRoleNames.size()> by_role{};
  int64_t staging = 0;    // of hierarchical collectives
  int64_t tensors = 0;    // the sum of the above, as the allocator counts it
  int64_t libraries = 0;  // what only the driver sees
  int64_t offloaded = 0;  // not on the device
};

// Decides memory.update_on=auto.
void ChooseUpdatePlace(const ClusterSpec& spec, Job& job);

// The share of a device that automatic choices fill, as the libraries' part is only an estimate.
inline constexpr double kComfortableShare = 0.97;

// Compiles the rank's Program. With memory.recompute=auto, it first raises the recomputation of the
// rank's stage in `job` as far as it takes to fit, or if nothing does, to the most.
Program CompileToFit(Job& job, int rank, const Fabric& fabric, const ClusterSpec& spec);

}  // namespace lockstep
