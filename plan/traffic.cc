#include "plan/traffic.h"

#include <cmath>

#include "dist/collectives/hierarchical.h"

namespace lockstep {
namespace {

Traffic FlatTraffic(const Messages::Call& call, const NodeMap& map) {
  const int64_t members = std::ssize(map.seats);
  const int64_t bytes = call.count * SizeOf(call.dtype);
  if (call.collective == Collective::kAllToAll) {
    const int64_t far_pairs = members * (members - 1) - map.near_pairs;
    return {map.near_pairs * (bytes / members), far_pairs * (bytes / members)};
  }
  const int64_t each =
      (call.collective == Collective::kAllReduce ? 2 : 1) * bytes * (members - 1) / members;
  const int64_t crossings = map.nodes > 1 ? map.nodes : 0;
  return {(members - crossings) * each, crossings * each};
}

}  // namespace

Messages::Messages(const Program& program) {
  for (const Routine* routine : program.step()) {
    for (const Instruction& i : *routine) {
      if (!i.meets_others()) continue;
      const auto kind = static_cast<int>(i.group);
      const auto& [leader, index, size] = program.groups[i.group];
      const DType dtype = i.operands[0].tensor.dtype;
      const int64_t bytes = std::llround(i.LikelyBytes(program.buffers));
      if (i.uneven()) {
        for (int distance = 1; distance < size; ++distance) sends[kind][distance] += bytes / size;
      } else if (i.collective != Collective::kSendRecv) {
        ++calls[kind][{i.collective, dtype, bytes / SizeOf(dtype)}];
      }
      for (size_t n = 0; n < i.peers.size(); ++n) {
        if (i.operands[n].written || i.peers[n] == index) continue;
        sends[kind][(i.peers[n] - index + size) % size] += i.operands[n].tensor.bytes();
      }
    }
  }
}

Traffic CountTraffic(const Fabric& fabric, const std::function<const Messages&(int)>& messages_of) {
  Traffic sum;
  for (int kind = 0; kind < kGroups; ++kind) {
    for (const auto& [leader, members] : fabric.GroupsOf(static_cast<Group>(kind))) {
      const NodeMap map = fabric.MapOf(members);
      for (const auto& [call, times] : messages_of(leader).calls[kind]) {
        const bool two_levels =
            fabric.IsHierarchical(call.collective, call.count * SizeOf(call.dtype), map);
        const Traffic once = two_levels
                                 ? HierarchicalTraffic(call.collective, call.count, call.dtype, map)
                                 : FlatTraffic(call, map);
        sum.within_node += times * once.within_node;
        sum.between_nodes += times * once.between_nodes;
      }
      for (size_t from = 0; from < members.size(); ++from) {
        for (const auto& [distance, bytes] : messages_of(members[from]).sends[kind]) {
          const bool near =
              map.seats[from].node == map.seats[(from + distance) % members.size()].node;
          (near ? sum.within_node : sum.between_nodes) += bytes;
        }
      }
    }
  }
  return sum;
}

}  // namespace lockstep
