#pragma once

#include <optional>
#include <vector>

#include "dist/watchdog/link.h"
#include "dist/world.h"

namespace lockstep {

inline constexpr int kHeartbeatFanOut = 8;

// A run of ranks, which wraps around after the last. The others report through the first.
struct Subtree {
  // The subtrees below `first`, in a job of `job_ranks`.
  std::vector<Subtree> Branches(int job_ranks) const;

  int first = 0;
  int ranks = 1;
};

// One rank's links in a tree of all ranks, whose root is their monitor. A tree without links holds
// this rank alone.
struct HeartbeatTree {
  struct Child {
    Subtree subtree;
    std::string host;
    Link link;
  };

  // Connects all ranks, collectively; all get nothing if one cannot reach its parent. A parent
  // listens only during this call, and accepts only peers that know a secret sent through MPI.
  static std::optional<HeartbeatTree> Form(const World& world, int monitor);

  Subtree own;
  std::optional<Link> parent;  // the monitor has none
  std::vector<Child> children;
};

}  // namespace lockstep
