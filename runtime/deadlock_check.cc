#include "runtime/deadlock_check.h"

#include <deque>
#include <map>
#include <set>

#include "core/bytes.h"
#include "core/hash.h"

namespace lockstep {
namespace {

std::string Describe(const Message& m) {
  const std::string what = Cat(m.count, " ", Name(m.dtype));
  const char* group = kGroupNames[static_cast<int>(m.group)];
  if (m.collective != Collective::kSendRecv) {
    return Cat(Name(m.collective), " of ", what, " in its ", group, " group");
  }
  const bool sends = (m.flags & Message::kSends) != 0;
  return Cat(sends ? "a send of " : "a receive of ", what, sends ? " to" : " from", " member ",
             m.peer, " of its ", group, " group");
}

// Plays all ranks' queues until none can move.
class Simulation {
 public:
  Simulation(const std::vector<const Trace*>& traces, const std::vector<Groups>& groups)
      : traces_(traces), groups_(groups), next_(traces.size()), unmatched_(traces.size()) {}

  Status Run() {
    for (int rank = 0; rank < std::ssize(traces_); ++rank) ready_.push_back(rank);
    for (; !ready_.empty(); ready_.pop_front()) LS_TRY(PostEntry(ready_.front()));
    std::vector<std::string> stuck;
    for (const auto& [key, posts] : waiting_) {
      if (!posts.empty() && stuck.size() < 4) stuck.push_back(Describe(posts.front()));
    }
    if (stuck.empty()) return OkStatus();
    return Failure("the ranks would deadlock: ", Join(stuck, "; "));
  }

 private:
  struct Post {
    int rank;
    size_t position;
  };
  // A group, and for transfers the indices of the sender and the receiver.
  using Channel = std::tuple<Group, int, int, int>;

  const Message& At(const Post& post) const { return (*traces_[post.rank])[post.position]; }
  std::string Describe(const Post& post) const {
    return Cat("message ", post.position, " of rank ", post.rank, " is ",
               lockstep::Describe(At(post)));
  }

  Status PostEntry(int rank) {
    const Trace& trace = *traces_[rank];
    const size_t first = next_[rank];
    if (first == trace.size()) return OkStatus();
    while ((trace[next_[rank]++].flags & Message::kEndsEntry) == 0) continue;
    unmatched_[rank] = next_[rank] - first;
    for (size_t position = first; position < next_[rank]; ++position)
      LS_TRY(Meet({rank, position}));
    return OkStatus();
  }

  Status Meet(const Post& post) {
    const Message& own = At(post);
    const auto& [leader, index, size] = groups_[post.rank][own.group];
    const bool is_transfer = own.collective == Collective::kSendRecv;
    const bool sends = (own.flags & Message::kSends) != 0;
    Channel channel = {own.group, leader, -1, -1};
    if (is_transfer)
      channel = {own.group, leader, sends ? index : own.peer, sends ? own.peer : index};

    std::deque<Post>& posts = waiting_[channel];
    posts.push_back(post);
    const Message& first = At(posts.front());
    if (is_transfer && ((first.flags ^ own.flags) & Message::kSends) == 0) return OkStatus();
    if (first.collective != own.collective || first.dtype != own.dtype ||
        first.count != own.count) {
      return Failure("the ranks' communication does not match: ", Describe(posts.front()), ", but ",
                     Describe(post));
    }
    if (is_transfer) {
      Matched(posts.front());
      Matched(post);
      posts.pop_front();
      posts.pop_back();
    } else if (std::ssize(posts) == size) {
      for (; !posts.empty(); posts.pop_front()) Matched(posts.front());
    }
    return OkStatus();
  }

  void Matched(const Post& post) {
    if (--unmatched_[post.rank] == 0) ready_.push_back(post.rank);
  }

  const std::vector<const Trace*>& traces_;
  const std::vector<Groups>& groups_;
  std::vector<size_t> next_;       // by rank: where its next entry starts
  std::vector<size_t> unmatched_;  // by rank: what is left of the entry that it is in
  std::deque<int> ready_;
  std::map<Channel, std::deque<Post>> waiting_;
};

// The root gathers one of each distinct trace. Collective.
Status CheckOnRoot(const Trace& trace, const Groups& own_groups, const World& world) {
  // Traces are told apart by a hash of their bytes, in which BytesOfRows allows no padding.
  const std::string own(BytesOfRows<Message>(trace));
  const std::vector<std::string> hashes = world.Gather(Cat(Hash(own)));
  std::set<std::string> seen;
  std::string wanted;  // a flag for each rank
  for (const std::string& hash : hashes) wanted += seen.insert(hash).second ? '1' : '0';
  const auto bytes = world.Gather(world.Broadcast(wanted)[world.rank()] == '1' ? own : "");
  const auto memberships = world.Gather(PackValue(own_groups));

  std::map<std::string, Trace> distinct;
  std::vector<const Trace*> traces;
  std::vector<Groups> groups;
  for (size_t rank = 0; rank < hashes.size(); ++rank) {
    if (wanted[rank] == '1') distinct[hashes[rank]] = RowsOfBytes<Message>(bytes[rank]);
    traces.push_back(&distinct.at(hashes[rank]));
    std::string_view membership = memberships[rank];
    groups.push_back(UnpackValue<Groups>(membership));
  }
  return world.Agree(CheckTraces(traces, groups));
}

bool WithinReplica(Group group) { return group >= Group::kTensor && group <= Group::kEnds; }

bool JoinsReplicas(const Message& m) {
  return m.collective == Collective::kSendRecv && !WithinReplica(m.group);
}

bool TakesAllRanks(const Message& m) {
  return m.collective != Collective::kSendRecv && m.group == Group::kWorld;
}

// Whether the transfers between replicas come right after collectives of all ranks, in rising
// rounds. If partners also agree on the collective and the round, those transfers cannot block: all
// ranks start on them together, and the lowest round that is left finds all of its ranks ready.
bool KeepsToRounds(const Trace& trace) {
  bool may_follow = true;
  int64_t last = -1;
  for (const Message& m : trace) {
    if (!JoinsReplicas(m)) {
      may_follow = TakesAllRanks(m);
      last = -1;
    } else if ((m.flags & Message::kEndsEntry) != 0) {
      if (!may_follow || m.round <= last) return false;
      last = m.round;
    }
  }
  return true;
}

// A member's term of a sum that is zero if all of the `members` have the same hash.
uint64_t ZeroSumShare(uint64_t hash, bool is_first, int members) {
  return is_first ? -hash * (members - 1) : hash;
}

// A rank's term of a sum that is zero if each group, and each sender and its receiver, expect the
// same messages in the same order, and between replicas in the same round.
uint64_t UnmatchedHash(const Trace& trace, const Groups& groups) {
  constexpr int kAll = -1;
  std::map<std::tuple<Group, int, bool>, uint64_t> channels;  // by group, peer and direction
  int64_t meetings = 0;                                       // of all ranks, so far
  for (const Message& m : trace) {
    meetings += TakesAllRanks(m) ? 1 : 0;
    const bool sends = (m.flags & Message::kSends) != 0;
    uint64_t& hash = m.collective == Collective::kSendRecv ? channels[{m.group, m.peer, sends}]
                                                           : channels[{m.group, kAll, false}];
    hash = Hash(PackValue(m.count) + PackValue(m.collective) + PackValue(m.dtype), hash);
    if (JoinsReplicas(m)) hash = Hash(PackValue(meetings) + PackValue(m.round), hash);
  }
  uint64_t term = 0;
  for (const auto& [channel, messages] : channels) {
    const auto [group, peer, sends] = channel;
    const auto [leader, index, size] = groups[group];
    const int own = peer == kAll ? kAll : index;
    const std::array name = {static_cast<int>(group), leader, sends ? own : peer,
                             sends ? peer : own};
    const uint64_t hash = Hash(PackValue(name), messages);
    term += peer == kAll ? ZeroSumShare(hash, index == 0, size) : ZeroSumShare(hash, sends, 2);
  }
  return term;
}

}  // namespace

Trace TraceOf(const Program& program) {
  Trace trace;
  for (const Routine* routine : program.routines()) {
    for (const Instruction& i : *routine) {
      if (!i.meets_others()) continue;
      for (size_t n = 0; n < std::max<size_t>(i.peers.size(), 1); ++n) {
        const auto& [tensor, written] = i.operands[n];
        trace.push_back({tensor.size(), i.round, i.peers.empty() ? 0 : i.peers[n], i.group,
                         i.collective, tensor.dtype,
                         written ? uint8_t{0} : uint8_t{Message::kSends}});
      }
      trace.back().flags |= Message::kEndsEntry;
    }
    // The hosts meet between routines.
    trace.push_back({.collective = Collective::kAllReduce, .flags = Message::kEndsEntry});
  }
  return trace;
}

Status CheckTraces(const std::vector<const Trace*>& traces, const std::vector<Groups>& groups) {
  return Simulation(traces, groups).Run();
}

bool PassesBySymmetry(const Trace& trace, const Groups& groups, const World& world) {
  const int stage_ranks = groups[Group::kTensor].size * groups[Group::kContext].size;
  const int replica_ranks = stage_ranks * groups[Group::kPipeline].size;
  const int replicas = world.size() / replica_ranks;
  if (replicas == 1 || world.Any(!KeepsToRounds(trace))) return false;

  // A collective across replicas stays within a stage, or else takes all ranks. Making all of the
  // stage's ranks meet there only adds waits.
  Trace order = trace;
  std::erase_if(order, JoinsReplicas);
  for (Message& m : order) m.count = 0;
  Groups widened = groups;
  const int own = groups[Group::kPipeline].index * stage_ranks + world.rank() % stage_ranks;
  for (int i = 0; i < kGroups; ++i) {
    const auto group = static_cast<Group>(i);
    const int size = group == Group::kWorld ? replica_ranks : stage_ranks;
    if (!WithinReplica(group)) widened[group] = {own - own % size, own % size, size};
  }

  const bool is_first = groups[Group::kStage].index < stage_ranks;
  const uint64_t term = UnmatchedHash(trace, groups) +
                        ZeroSumShare(Hash(BytesOfRows<Message>(order), own), is_first, replicas);
  constexpr uint64_t kLowBits = (uint64_t{1} << 44) - 1;  // so that half a million add up
  if ((world.Sum(static_cast<int64_t>(term & kLowBits)) & kLowBits) != 0) return false;
  const World first = world.Split(is_first ? 0 : 1);
  return !world.Any(is_first && !CheckOnRoot(order, widened, first).ok());
}

Status CheckPrograms(const Program& program, const World& world) {
  const Trace trace = TraceOf(program);
  if (PassesBySymmetry(trace, program.groups, world)) return OkStatus();
  return CheckOnRoot(trace, program.groups, world);
}

}  // namespace lockstep
