#include "parallel/data_parallel.h"

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

constexpr int64_t kMaxBucketsOfAUnit = 1024;

// Equal runs of about `bytes`, last first, which is the order in which they are completed.
std::vector<Tensor> Buckets(const Tensor& gradients, int64_t bytes) {
  const int64_t count = std::min(CeilDiv(gradients.bytes(), bytes), kMaxBucketsOfAUnit);
  const int64_t size = RoundUp(CeilDiv(gradients.rows, count), 64);
  std::vector<Tensor> buckets;
  for (int64_t end = gradients.rows; end > 0; end -= size) {
    buckets.push_back(gradients.Rows(std::max<int64_t>(end - size, 0), std::min(size, end)));
  }
  return buckets;
}

}  // namespace

void ReduceOverReplicas(const State& state, int64_t bucket_bytes, Routine& routine) {
  std::map<int, std::vector<Tensor>> waiting;  // by buffer
  for (const Unit& unit : state.units) {
    waiting[unit.state.gradients.buffer] = Buckets(unit.state.gradients, bucket_bytes);
  }

  // From the end, the first writer that we meet is the last to run.
  Routine reversed;
  for (auto at = routine.rbegin(); at != routine.rend(); ++at) {
    for (const Operand& operand : at->operands) {
      const auto buckets = waiting.find(operand.tensor.buffer);
      if (!operand.written || buckets == waiting.end()) continue;
      std::erase_if(buckets->second, [&](const Tensor& bucket) {
        if (!bucket.Overlaps(operand.tensor)) return false;
        reversed.push_back(
            Instruction::Of(Collective::kAllReduce, Group::kReplicas, bucket, bucket));
        reversed.back().origin = at->origin;
        return true;
      });
    }
    reversed.push_back(std::move(*at));
  }
  routine.assign(std::make_move_iterator(reversed.rbegin()),
                 std::make_move_iterator(reversed.rend()));
}

}  // namespace lockstep
