#pragma once

#include <optional>
#include <vector>

#include "dist/watchdog/link.h"
#include "dist/world.h"

namespace lockstep {

// A rank, as the monitor of a channel sees it.
struct WatchedRank {
  int rank = 0;
  std::string host;
  Link link;
};

// A Link from every rank to one of them, the monitor, which also has one to itself.
struct HeartbeatChannel {
  // Connects all ranks, collectively; all get nothing if one cannot reach the monitor. The monitor
  // listens only during this call, and accepts only peers that know a secret sent through MPI.
  static std::optional<HeartbeatChannel> Form(const World& world, int monitor);
  // A channel that holds only this rank.
  static HeartbeatChannel Alone(int rank);

  Link to_monitor;
  std::vector<WatchedRank> watched;  // by rank; only at the monitor
};

}  // namespace lockstep
