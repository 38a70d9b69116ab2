#include "plan/memory.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "dist/collectives/hierarchical.h"
#include "graph/group_usage.h"

namespace lockstep {
namespace {

int64_t BytesOfGib(double gib) { return std::llround(gib * kGib); }

}  // namespace

Footprint Footprint::Of(const Program& program, const Job& job, const Fabric& fabric,
                        const ClusterSpec& spec) {
  const int own = program.groups[Group::kWorld].index;
  std::vector<Group> used;
  double gib = spec.reserved_gib;
  for (int i = 0; const GroupUsage& usage : UsageOfGroups(program)) {
    const auto kind = static_cast<Group>(i++);
    if (!usage.any || IsLocal(kind)) continue;
    used.push_back(kind);
    gib += spec.group_gib;
    if (job.device() == DeviceKind::kCpu || program.groups[kind].size == 1) continue;
    const Fabric::Members& members = fabric.MembersOf(kind, program.groups[kind].leader);
    for (const int peer : usage.peers) {
      const bool near = fabric.NodeOf(members[peer]) == fabric.NodeOf(own);
      if (members[peer] != own) gib += (near ? spec.within : spec.between).peer_gib;
    }
  }
  // Replicas run the same Program, but uneven nodes may give them other communicators.
  int64_t staged = 0;
  for (int replica = 0; replica < job.mesh.data; ++replica) {
    const int rank = own + (replica - job.mesh.DataIndex(own)) * job.mesh.context * job.mesh.tensor;
    staged = std::max(
        staged, std::ranges::count_if(used, [&](Group kind) { return fabric.Stages(rank, kind); }));
  }
  return {program.bytes_by_role, staged * kStagingBytes,
          program.arena_bytes + staged * kStagingBytes,
          BytesOfGib(gib + 2 * static_cast<double>(staged) * spec.group_gib), program.store_bytes};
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
