#pragma once

#include <array>
#include <set>
#include <tuple>

#include "graph/program.h"

namespace lockstep {

// What a Program asks of one group.
struct GroupUsage {
  bool any = false;
  // Its all-reduces, reduce-scatters and all-gathers, with the elements of the larger tensor.
  std::set<std::tuple<Collective, DType, int64_t>> collectives;
  std::set<int> peers;  // of its sends, receives and all-to-alls
};

// By Group.
std::array<GroupUsage, kGroups> UsageOfGroups(const Program& program);

}  // namespace lockstep
