#pragma once

#include <functional>
#include <map>

#include "graph/program.h"
#include "plan/fabric.h"

namespace lockstep {

// A count of one rank's messages in a step.
struct Messages {
  explicit Messages(const Program& program);

  struct Call {
    auto operator<=>(const Call&) const = default;  // NOLINT(modernize-use-nullptr)

    Collective collective;
    DType dtype;
    int64_t count;  // elements of the larger tensor
  };

  std::array<std::map<Call, int64_t>, kGroups> calls;
  // The bytes sent point to point, by the peer's distance along the group.
  std::array<std::map<int, int64_t>, kGroups> sends;
};

// What all ranks send in a step, as the metrics count it.
Traffic CountTraffic(const Fabric& fabric,
                     const std::function<const Messages&(int rank)>& messages_of);

}  // namespace lockstep
