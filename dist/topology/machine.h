#pragma once

#include <memory>
#include <string>

#include "dist/world.h"

struct hwloc_topology;

namespace lockstep {

// What lies nearest to a rank on its host. -1 and empty stand for unknown, or for several.
struct Neighbourhood {
  int socket = -1;
  int numa = -1;
  std::string nic;
};

// This host, as hwloc sees it. A GPU is named by its PCI bus id, which is empty for a rank without
// one.
class Machine {
 public:
  // Discovering devices is slow, so it is optional.
  explicit Machine(bool with_devices);

  // Moves this process to the cores near its GPU, so that the host memory that it touches lies
  // there too. mpirun's default binding knows no GPUs, and gives each of up to two ranks a single
  // core, so it is undone first. A binding that the user asked for is only ever narrowed.
  void MoveNear(const std::string& gpu);

  // What lies nearest to the GPU, or without one, to the cores that this process may use.
  Neighbourhood Around(const std::string& gpu) const;

  // This rank's share of the cores that the job has on this host. Collective over `host`.
  int ShareOfCores(const World& host) const;

 private:
  std::shared_ptr<hwloc_topology> topology_;
};

}  // namespace lockstep
