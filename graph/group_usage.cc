#include "graph/group_usage.h"

#include <algorithm>

namespace lockstep {

std::array<GroupUsage, kGroups> UsageOfGroups(const Program& program) {
  std::array<GroupUsage, kGroups> all;
  for (const Routine* routine : program.routines()) {
    for (const Instruction& i : *routine) {
      if (!i.communicates()) continue;
      GroupUsage& usage = all[static_cast<int>(i.group)];
      usage.any = true;
      usage.peers.insert(i.peers.begin(), i.peers.end());
      if (i.collective < Collective::kAllToAll) {
        const Tensor& in = i.operands[0].tensor;
        usage.collectives.emplace(i.collective, in.dtype,
                                  std::max(in.size(), i.operands[1].tensor.size()));
      }
      const int members = i.collective == Collective::kAllToAll ? program.groups[i.group].size : 0;
      for (int peer = 0; std::ssize(usage.peers) < members; ++peer) usage.peers.insert(peer);
    }
  }
  return all;
}

}  // namespace lockstep
