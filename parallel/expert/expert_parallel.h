#pragma once

#include "dist/mesh.h"
#include "graph/graph.h"

namespace lockstep {

struct DispatchOptions {
  int64_t slices = 1;     // of a rank's tokens, whose all-to-alls and GEMMs overlap
  double rows = 1;        // saved for the backward pass, as a multiple of an even load
  bool separate = false;  // takes separate_dispatch.h, for which neither of those counts
};

// Leaves this rank its experts, and its share of their width, and makes tokens travel to them.
void SplitExperts(const DispatchOptions& options, const Mesh& mesh, const Groups& groups,
                  Graph& graph);

}  // namespace lockstep
