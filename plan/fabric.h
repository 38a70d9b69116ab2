#pragma once

#include <array>
#include <bitset>
#include <map>
#include <optional>
#include <vector>

#include "compiler/job.h"
#include "dist/collectives/communicator.h"
#include "plan/cluster_spec.h"

namespace lockstep {

enum class Resource : uint8_t { kCompute, kWithin, kBetween, kFetch, kPut, kHost };

// How long a task would hold a resource, if it had the resource alone.
struct Work {
  Resource resource = Resource::kCompute;
  double seconds = 0;
};

// A job's groups as they lie on the nodes, and the time that their messages take. All groups of a
// kind talk at once and share their nodes' links, and the one on most nodes sets the time.
class Fabric {
 public:
  using Members = std::vector<int>;
  using ByLeader = std::map<int, Members>;

  // `job` and `spec` must outlive this object.
  Fabric(const Job& job, const ClusterSpec& spec);

  // The groups of a kind that have more than one rank.
  const ByLeader& GroupsOf(Group kind) const { return groups_[static_cast<int>(kind)]; }
  int NodeOf(int rank) const { return rank / job_.hardware.full_node; }
  NodeMap MapOf(const Members& members) const;
  // Whether the collective would be hierarchical. `bytes` is the size of the larger tensor.
  bool IsHierarchical(Collective collective, int64_t bytes, const NodeMap& map) const;

  // Whether the rank's group of that kind holds staging memory for hierarchical collectives.
  bool Stages(int rank, Group kind) const { return staging_[rank][static_cast<int>(kind)]; }

  // The cost of a collective. For a send/recv, `bytes` is what one rank sends.
  Work Price(Collective collective, Group kind, double bytes) const;
  // The cost of an instruction on one of offloading's streams.
  Work PriceLocal(Group group, double bytes) const;
  Work PriceBetweenStages(int from, int to, double bytes) const;
  // The time of a small all-reduce among all hosts.
  double MeetingSeconds() const { return Price(Collective::kAllReduce, Group::kWorld, 0).seconds; }

 private:
  // The bandwidth out of a node, in bytes/s, of each of `senders` that use up to `most_links` each.
  double ShareOfNode(double senders, double most_links) const;

  const Job& job_;
  const ClusterSpec& spec_;
  std::array<ByLeader, kGroups> groups_;
  std::array<std::optional<NodeMap>, kGroups> widest_;
  std::vector<std::bitset<kGroups>> staging_;  // by rank
};

}  // namespace lockstep
