#pragma once

#include <string>
#include <vector>

#include "core/status.h"
#include "dist/topology/machine.h"

namespace lockstep {

// Where a rank is.
struct Place {
  int launched_as = 0;  // its rank as the launcher gave it
  int node = 0;
  std::string host;
  std::string switches;  // above the host, from the top, with dots between
  std::string gpu;       // a PCI bus id
  int nvlink = -1;       // the NVLink island, among the host's GPUs
  Neighbourhood near;
};

std::string ToJson(const Place& place);
Place PlaceFromJson(const std::string& text);

// The switches above `host`: from the file if one is named, else from Slurm, else none.
StatusOr<std::string> SwitchesAbove(const std::string& host, const std::string& file);

// Sorts places so that those under one switch, on one node, on one NVLink island, socket and NUMA
// node are neighbours, and otherwise keeps their order. Nodes are then numbered from 0; if
// `ranks_per_node` is not 0, each so many places make one.
void Arrange(std::vector<Place>& places, int64_t ranks_per_node);

}  // namespace lockstep
