#include "plan/fabric.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

Fabric::Fabric(const Job& job, const ClusterSpec& spec)
    : job_(job), spec_(spec), staging_(job.mesh.ranks()) {
  for (int rank = 0; rank < job.mesh.ranks(); ++rank) {
    const Groups own = job.mesh.GroupsOf(rank);
    for (int kind = 0; kind < kGroups; ++kind) {
      const Membership& membership = own[static_cast<Group>(kind)];
      if (membership.size > 1) groups_[kind][membership.leader].push_back(rank);
    }
  }
  for (int kind = 0; kind < kGroups; ++kind) {
    for (const auto& [leader, members] : groups_[kind]) {
      NodeMap map = MapOf(members);
      const Collectives algorithm =
          ResolveCollectives(job.settings.parallel.collectives, job.device(), map);
      for (const int rank : members) staging_[rank][kind] = algorithm != Collectives::kFlat;
      if (!widest_[kind] || map.nodes > widest_[kind]->nodes) widest_[kind] = std::move(map);
    }
  }
}

NodeMap Fabric::MapOf(const Members& members) const {
  std::vector<int64_t> nodes(members.size());
  std::ranges::transform(members, nodes.begin(), [&](int rank) { return NodeOf(rank); });
  return NodeMap(nodes);
}

bool Fabric::IsHierarchical(Collective collective, int64_t bytes, const NodeMap& map) const {
  const Collectives algorithm =
      ResolveCollectives(job_.settings.parallel.collectives, job_.device(), map);
  return algorithm == Collectives::kAuto ? PrefersHierarchical(collective, bytes, map)
                                         : algorithm == Collectives::kHierarchical;
}

double Fabric::ShareOfNode(double senders, double most_links) const {
  return 1e9 * spec_.between.gb_s /
         std::max({senders, static_cast<double>(spec_.links) / most_links, 1.0});
}

// The cost follows NCCL's own model: a latency for each hop, and bytes at the slower tier.
Work Fabric::Price(Collective collective, Group kind, double bytes) const {
  const std::optional<NodeMap>& map = widest_[static_cast<int>(kind)];
  if (!map) return {Resource::kWithin, 0};
  const auto members = static_cast<double>(map->seats.size());
  const double nodes = map->nodes;
  const double local = members / nodes;
  const double on_node = std::min(job_.hardware.full_node, job_.mesh.ranks());

  double inside = local > 1 ? bytes : 0;  // sent by a rank
  double outside = bytes;                 // sent out of a node by the group
  double hops_inside = local > 1 ? 1 : 0;
  double hops_outside = 1;
  if (collective == Collective::kAllToAll) {
    inside = bytes * (local - 1) / members;
    outside = bytes * local * (members - local) / members;
  } else if (collective != Collective::kSendRecv) {
    const double passes = collective == Collective::kAllReduce ? 2 : 1;
    const bool two_levels = IsHierarchical(collective, std::llround(bytes), *map);
    inside *= passes * (1 - 1 / (two_levels ? local : members));
    outside *= passes * (1 - 1 / (two_levels ? nodes : members));
    const bool ring = passes == 1 && !two_levels;  // an all-reduce can take a tree
    hops_inside = ring ? members - nodes : passes * (local - 1);
    hops_outside = ring ? nodes - 1 : passes * std::ceil(std::log2(nodes));
  }
  const double latency_inside = hops_inside * spec_.within.latency_us / 1e6;
  const double seconds_inside = inside / (1e9 * spec_.within.gb_s);
  const double launch = spec_.launch_us / 1e6;
  if (nodes == 1) return {Resource::kWithin, launch + latency_inside + seconds_inside};
  const double most_links = collective == Collective::kSendRecv ? 1 : local;
  return {Resource::kBetween,
          launch + latency_inside + hops_outside * spec_.between.latency_us / 1e6 +
              std::max(seconds_inside, outside / ShareOfNode(on_node / local, most_links))};
}

Work Fabric::PriceLocal(Group group, double bytes) const {
  const double ranks = job_.hardware.full_node;
  if (group == Group::kHost) return {Resource::kHost, bytes * ranks / (1e9 * spec_.host_copy_gb_s)};
  // A piece goes between the disk and the host, and then between the host and the device.
  double seconds = bytes / (1e9 * std::min(spec_.host_link_gb_s, spec_.host_copy_gb_s / ranks));
  if (!job_.settings.memory.offload_dir.empty()) seconds += bytes * ranks / (1e9 * spec_.disk_gb_s);
  return {group == Group::kFetch ? Resource::kFetch : Resource::kPut,
          spec_.launch_us / 1e6 + seconds};
}

Work Fabric::PriceBetweenStages(int from, int to, double bytes) const {
  const int ranks = job_.mesh.stage_ranks();
  const bool crosses =
      NodeOf(std::min(from, to) * ranks) != NodeOf((std::max(from, to) + 1) * ranks - 1);
  if (!crosses)
    return {Resource::kWithin,
            (spec_.launch_us + spec_.within.latency_us) / 1e6 + bytes / (1e9 * spec_.within.gb_s)};
  const int senders = std::min(job_.hardware.full_node, ranks);
  return {Resource::kBetween,
          (spec_.launch_us + spec_.between.latency_us) / 1e6 + bytes / ShareOfNode(senders, 1)};
}

}  // namespace lockstep
