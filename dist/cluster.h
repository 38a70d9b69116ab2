#pragma once

#include <memory>
#include <vector>

#include "config/settings.h"
#include "core/device/device.h"
#include "dist/topology/topology.h"
#include "dist/world.h"

namespace lockstep {

// The launched ranks, numbered so that neighbours in the mesh are neighbours in the hardware.
struct Cluster {
  // Opens this rank's device, and finds where all ranks are. Collective.
  static StatusOr<Cluster> Join(const Settings& settings, const World& launched);

  World world;
  std::unique_ptr<Device> device;
  std::vector<Place> places;  // by rank; only on the root
  int ranks_per_node = 1;     // where nodes differ, the largest number that divides them all
};

}  // namespace lockstep
