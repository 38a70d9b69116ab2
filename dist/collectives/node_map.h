#pragma once

#include <cstdint>
#include <vector>

#include "dist/collectives/collective.h"

namespace lockstep {

// How a group's members lie on nodes. A rail joins the members of equal local rank across nodes.
// There are as many as the smallest node has members, and each node's first members drive one each.
// A larger node's other members ride along, in later slots.
struct NodeMap {
  struct Seat {
    int node = 0;   // nodes count in the order of their first members
    int local = 0;  // among the node's members
  };

  // Takes the node id of each member.
  explicit NodeMap(const std::vector<int64_t>& node_of_member);

  bool has_two_levels() const { return nodes > 1 && largest > 1; }
  int slots() const { return (largest + rails - 1) / rails; }
  int Rail(const Seat& seat) const { return seat.local % rails; }
  int Slot(const Seat& seat) const { return seat.local / rails; }

  std::vector<Seat> seats;  // by member
  int nodes = 0;
  int rails = 0;
  int largest = 0;         // the most members on one node
  int64_t near_pairs = 0;  // of a member and another of its node
};

// Whether a latency-bandwidth model expects the hierarchical algorithm to beat MPI's own. `bytes`
// is the size of the larger tensor.
bool PrefersHierarchical(Collective collective, int64_t bytes, const NodeMap& map);

}  // namespace lockstep
