#pragma once

#include <cstdint>
#include <vector>

#include "dist/collectives/collective.h"

namespace lockstep {

// How a group's members lie on nodes. There are as many lanes as the smallest node has members, and
// the first members of each node drive one each. A larger node's other members ride along, in later
// slots.
struct NodeMap {
  struct Seat {
    int node = 0;   // nodes count in the order of their first members
    int local = 0;  // among the node's members
  };

  // From a number for each member that tells its node.
  explicit NodeMap(const std::vector<int64_t>& node_of_member);

  bool has_two_levels() const { return nodes > 1 && largest > 1; }
  int slots() const { return (largest + lanes - 1) / lanes; }
  int Lane(const Seat& seat) const { return seat.local % lanes; }
  int Slot(const Seat& seat) const { return seat.local / lanes; }

  std::vector<Seat> seats;  // by member
  int nodes = 0;
  int lanes = 0;
  int largest = 0;  // members of a node
};

// Whether a latency-bandwidth model expects the hierarchical algorithm to beat MPI's own. `bytes`
// is the size of the larger tensor.
bool PrefersHierarchical(Collective collective, int64_t bytes, const NodeMap& map);

}  // namespace lockstep
