#pragma once

#include "dist/collectives/communicator.h"
#include "dist/collectives/node_map.h"

namespace lockstep {

// Collectives that work within each node, then across the nodes on each rail, then within again, so
// that nothing crosses the network twice. With `by_size`, only where PrefersHierarchical says so.
// The map must have two levels.
std::unique_ptr<Communicator> ConnectHierarchical(const World& members, const NodeMap& map,
                                                  bool by_size, Device& device, Traffic& traffic);

// The device memory that each hierarchical communicator takes for staging.
inline constexpr int64_t kStagingBytes = 16 << 20;

// What all members together send in one call, whose larger tensor has `count` elements.
Traffic HierarchicalTraffic(Collective collective, int64_t count, DType dtype, const NodeMap& map);

}  // namespace lockstep
