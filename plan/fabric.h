#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "compiler/job.h"
#include "dist/collectives/communicator.h"
#include "plan/cluster_spec.h"

namespace lockstep {

enum class Resource : uint8_t { kCompute, kWithin, kBetween, kFetch, kPut, kHost };

// How long something would hold a resource, if it had it alone.
struct Work {
  Resource resource = Resource::kCompute;
  double seconds = 0;
};

// A job's groups as they lie on the nodes, and the time that their messages take. All groups of a
// kind talk at once and share their nodes' links, and the one on most nodes sets the pace.
class Fabric {
 public:
  using Members = std::vector<int>;

  // Both must outlive it.
  Fabric(const Job& job, const ClusterSpec& spec);

  const std::vector<Members>& GroupsOf(Group kind) const { return groups_[static_cast<int>(kind)]; }
  int NodeOf(int rank) const { return rank / job_.hardware.full_node; }
  NodeMap MapOf(const Members& members) const;
  // `bytes` is the size of the larger tensor.
  bool IsHierarchical(Collective collective, int64_t bytes, const NodeMap& map) const;

  // Whether the rank's group of that kind has the staging memory for it.
  bool Stages(int rank, Group kind) const { return staging_[rank][static_cast<int>(kind)]; }

  // For an exchange, `bytes` is what one rank sends.
  Work Price(Collective collective, Group kind, double bytes) const;
  // Of an instruction on a local lane.
  Work PriceLocal(Group lane, double bytes) const;
  Work PriceBetweenStages(int from, int to, double bytes) const;
  // Of a small all-reduce among all hosts.
  double MeetingSeconds() const { return Price(Collective::kAllReduce, Group::kWorld, 0).seconds; }

 private:
  // Bytes a second out of a node for each of `senders` that use at most `most_links` each.
  double ShareOfNode(double senders, double most_links) const;

  const Job& job_;
  const ClusterSpec& spec_;
  std::array<std::vector<Members>, kGroups> groups_;
  std::array<std::optional<NodeMap>, kGroups> widest_;
  std::vector<std::bitset<kGroups>> staging_;  // by rank
};

}  // namespace lockstep
