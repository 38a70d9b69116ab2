#pragma once

#include <optional>
#include <vector>

#include "dist/watchdog/link.h"
#include "dist/world.h"

namespace lockstep {

// A rank, as the centre of a channel sees it.
struct Spoke {
  int rank = 0;
  std::string host;
  Link link;
};

// A Link from every rank to one of them, that one too.
struct HeartbeatChannel {
  // Collective. Nothing, on all ranks, if one cannot reach the centre. The centre listens only
  // during this call, and takes only those who know a secret that went through MPI.
  static std::optional<HeartbeatChannel> Form(const World& world, int centre);
  // Of this rank alone.
  static HeartbeatChannel Alone(int rank);

  Link to_centre;
  std::vector<Spoke> spokes;  // by rank; only at the centre
};

}  // namespace lockstep
