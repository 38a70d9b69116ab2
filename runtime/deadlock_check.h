#pragma once

#include <vector>

#include "dist/world.h"
#include "graph/program.h"

// Shows that the ranks' communication matches in order, type and count, and cannot deadlock, under
// the strictest model: all of a rank's communication is one blocking queue, no send is buffered,
// and the transfers of one send/recv progress together.
namespace lockstep {

// A collective, or one transfer of a send/recv.
struct Message {
  int64_t count = 0;  // elements of the input
  int64_t round = 0;  // Instruction::round
  int32_t peer = 0;   // an index into the group
  Group group = Group::kWorld;
  Collective collective = Collective::kSendRecv;
  DType dtype = DType::kF32;
  enum : uint8_t { kSends = 1, kEndsEntry = 2 };
  uint8_t flags = 0;
};

// A rank's queue. It names peers only by index, so that many ranks have the same.
using Trace = std::vector<Message>;

Trace TraceOf(const Program& program);

// Checks the ranks' queues against each other. `traces` and `groups` are by rank.
Status CheckTraces(const std::vector<const Trace*>& traces, const std::vector<Groups>& groups);

// Whether the queues are sure to pass CheckTraces, by a test whose cost does not grow with the data
// ranks. The root plays only the first model replica, and two sums show that the others do as that
// one does and that all counts match. Transfers between replicas must come right after a collective
// of all ranks, in rising rounds. Collective.
bool PassesBySymmetry(const Trace& trace, const Groups& groups, const World& world);

// Tries PassesBySymmetry, and otherwise runs CheckTraces on the root. Collective.
Status CheckPrograms(const Program& program, const World& world);

}  // namespace lockstep
