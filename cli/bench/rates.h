#pragma once

#include "dist/cluster.h"

namespace lockstep {

// What one rank's hardware does while all others do the same. 0 stands for not measured.
struct Rates {
  // Collective.
  static StatusOr<Rates> Measure(const Cluster& cluster);

  struct Link {
    double bytes_per_s = 0;  // sent, while as many come back
    double latency_s = 0;
  };

  double fp32 = 0;  // FLOP/s in GEMMs
  double bf16 = 0;
  double copy = 0;  // bytes read and written a second
  // The better of two partners counts, so that a bad link marks one rank and not its neighbours.
  Link within_node;
  Link between_nodes;
  double beside_messages = 0;  // the share of their throughput that GEMMs keep during an all-reduce
};

// The bandwidths that offloading uses, in bytes a second.
struct HostRates {
  // Collective. The disk is that of `dir`, unless it is empty.
  static StatusOr<HostRates> Measure(const Cluster& cluster, const std::string& dir);

  double link = 0;  // each way, with both at once
  double disk = 0;  // each way, with both at once
  double copy = 0;  // read and written
};

}  // namespace lockstep
