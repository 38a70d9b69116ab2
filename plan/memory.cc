#include "plan/memory.h"

#include <algorithm>
#include <array>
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
    const Fabric::Members& members = fabric.GroupsOf(kind).at(program.groups[kind].leader);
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
  const bool may = CanUpdateOnHost(job.settings) && !job.settings.run.reproducible;
  place = faster && may ? UpdatePlace::kHost : UpdatePlace::kDevice;
}

Program CompileToFit(Job& job, int rank, const Fabric& fabric, const ClusterSpec& spec) {
  if (job.settings.memory.recompute != Recompute::kAuto) return Compile(job, rank).program;

  const int stage = job.mesh.StageOf(rank);
  int64_t& steps = job.recompute_steps[stage];
  const int64_t most = 2 * job.BlocksOf(stage);
  int64_t too_few = steps - 1;
  int64_t enough = most + 1;
  // A bisection, which starts at the likely answers: about that of the stage before, none, and all.
  const int64_t before = stage > 0 ? job.recompute_steps[stage - 1] : 0;
  const std::array likely = {before - 1, before, before - 2, steps, most};
  Program best;
  while (enough - too_few > 1) {
    const auto* guess =
        std::ranges::find_if(likely, [&](int64_t n) { return n > too_few && n < enough; });
    steps = guess != likely.end() ? *guess : (too_few + enough) / 2;
    Program trial = Compile(job, rank).program;
    const bool suffices = Footprint::Of(trial, job, fabric, spec)
                              .Fits(job.settings, kComfortableShare * spec.memory_gib);
    (suffices ? enough : too_few) = steps;
    if (suffices || steps == most) best = std::move(trial);
  }
  steps = std::min(enough, most);
  return best;
}

}  // namespace lockstep
