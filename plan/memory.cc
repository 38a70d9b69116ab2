#include "plan/memory.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "dist/collectives/hierarchical.h"

namespace lockstep {
namespace {

int64_t BytesOfGib(double gib) { return std::llround(gib * kGib); }

}  // namespace

Footprint Footprint::Of(const Program& program, const Job& job, const Fabric& fabric,
                        const ClusterSpec& spec) {
  std::set<Group> used;
  for (const Routine* routine : program.routines()) {
    for (const Instruction& instruction : *routine) {
      if (instruction.meets_others()) used.insert(instruction.group);
    }
  }
  // Replicas run the same Program, but uneven nodes may give them other communicators.
  int64_t staged = 0;
  const int replica = job.mesh.ranks() / job.mesh.data;
  for (int rank = program.groups[Group::kWorld].index % replica; rank < job.mesh.ranks();
       rank += replica)
    staged = std::max(
        staged, std::ranges::count_if(used, [&](Group kind) { return fabric.Stages(rank, kind); }));
  const auto communicators = static_cast<double>(std::ssize(used) + 2 * staged);
  return {program.bytes_by_role, staged * kStagingBytes,
          program.arena_bytes + staged * kStagingBytes,
          BytesOfGib(spec.reserved_gib + communicators * spec.group_gib), program.store_bytes};
}

bool Footprint::Fits(const Settings& settings, double memory_gib) const {
  const double limit = settings.memory.limit_gib;
  return total() <= BytesOfGib(memory_gib) && (limit == 0 || tensors <= BytesOfGib(limit));
}

// An update on the device moves 12 bytes a parameter over the link, each way at once. An update on
// the host moves 4, while 34 pass through the host's memory.
void ChooseUpdatePlace(const ClusterSpec& spec, Job& job) {
  UpdatePlace& place = job.settings.memory.update_on;
  if (place != UpdatePlace::kAuto) return;
  const double memory = spec.host_copy_gb_s / job.hardware.full_node;
  const bool faster = std::max(4 / spec.host_link_gb_s, 34 / memory) <
                      std::max(12 / spec.host_link_gb_s, 24 / memory);
  place = faster && CanUpdateOnHost(job.settings) ? UpdatePlace::kHost : UpdatePlace::kDevice;
}

Program CompileToFit(Job& job, int rank, const Fabric& fabric, const ClusterSpec& spec) {
  const auto fits = [&](const Program& program) {
    return Footprint::Of(program, job, fabric, spec)
        .Fits(job.settings, kComfortableShare * spec.memory_gib);
  };
  Program best = Compile(job, rank).program;
  if (job.settings.memory.recompute != Recompute::kAuto || fits(best)) return best;

  int64_t& steps = job.recompute_steps[job.mesh.StageOf(rank)];
  int64_t too_few = steps;
  int64_t enough = steps = 2 * job.BlocksOf(job.mesh.StageOf(rank));
  best = Compile(job, rank).program;
  if (!fits(best)) return best;
  while (enough - too_few > 1) {
    steps = (too_few + enough) / 2;
    Program trial = Compile(job, rank).program;
    if (fits(trial)) {
      enough = steps;
      best = std::move(trial);
    } else {
      too_few = steps;
    }
  }
  steps = enough;
  return best;
}

}  // namespace lockstep
