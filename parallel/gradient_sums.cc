#include "parallel/gradient_sums.h"

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

constexpr int64_t kMaxBucketsOfAUnit = 1024;

Instruction SumOver(Group group, const Tensor& gradients) {
  return Instruction::Of(Collective::kAllReduce, group, gradients, gradients);
}

// An instruction that must follow all that write `watched`.
struct Follower {
  Tensor watched;
  Instruction instruction;
};

void InsertAfterLastWriters(const std::vector<Follower>& followers, Routine& routine) {
  std::map<int, std::vector<Follower>> waiting;  // by buffer
  for (const Follower& follower : followers) waiting[follower.watched.buffer].push_back(follower);

  // From the end, the first writer that we meet is the last to run.
  Routine reversed;
  for (auto at = routine.rbegin(); at != routine.rend(); ++at) {
    for (const Operand& operand : at->operands) {
      const auto list = waiting.find(operand.tensor.buffer);
      if (!operand.written || list == waiting.end()) continue;
      std::erase_if(list->second, [&](const Follower& follower) {
        if (!follower.watched.Overlaps(operand.tensor)) return false;
        reversed.emplace_back(follower.instruction).origin = at->origin;
        return true;
      });
    }
    reversed.push_back(std::move(*at));
  }
  routine.assign(std::make_move_iterator(reversed.rbegin()),
                 std::make_move_iterator(reversed.rend()));
}

void AddBuckets(const Tensor& gradients, int64_t bytes, std::vector<Follower>& followers) {
  const int64_t count = std::min(CeilDiv(gradients.bytes(), bytes), kMaxBucketsOfAUnit);
  const int64_t size = RoundUp(CeilDiv(gradients.rows, count), 64);
  for (int64_t first = 0; first < gradients.rows; first += size) {
    const Tensor bucket = gradients.Rows(first, std::min(size, gradients.rows - first));
    followers.push_back({bucket, SumOver(Group::kReplicas, bucket)});
  }
}

}  // namespace

void SumGradients(const State& state, const Groups& groups, int64_t bucket_bytes,
                  Routine& routine) {
  std::vector<Follower> over_tensor_ranks;
  std::vector<Follower> over_replicas;
  for (const Unit& unit : state.units) {
    // These watch the whole unit, since a bias has a writer on only one of the tensor ranks.
    for (const auto& [group, first, count] : unit.shares) {
      over_tensor_ranks.push_back(
          {unit.state.gradients, SumOver(group, unit.state.gradients.Rows(first, count))});
    }
    if (groups[Group::kReplicas].size > 1)
      AddBuckets(unit.state.gradients, bucket_bytes, over_replicas);
  }
  InsertAfterLastWriters(over_tensor_ranks, routine);
  InsertAfterLastWriters(over_replicas, routine);
  for (const Unit& unit : state.units) {
    if (unit.tied) routine.push_back(SumOver(Group::kEnds, unit.state.gradients));
  }
}

}  // namespace lockstep
