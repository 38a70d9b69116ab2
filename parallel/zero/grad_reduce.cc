#include "parallel/zero/grad_reduce.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/chain.h"
#include "kernels/elementwise.h"
#include "parallel/zero/unshard_intervals.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxAllReducesOfABucket = 1024;

Instruction SumOver(Group group, const Tensor& gradients) {
  return Instruction::Of(Collective::kAllReduce, group, gradients, gradients);
}

class ChainBuilder {
 public:
  ChainBuilder(const ParallelSettings& parallel, Program& program)
      : parallel_(parallel), groups_(program.groups), buffers_(program.buffers) {}

  Chain After(const UnshardInterval& interval) {
    const FlatBucket& bucket = *interval.bucket;
    const ShardGroups zero = bucket.zero();
    for (const auto& [group, first, count] : bucket.shares)
      chain_.push_back(SumOver(group, interval.whole.Rows(first, count)));
    if (interval.whole != bucket.kept.gradients) {
      const Tensor part =
          Scatter(zero.gradients, Scatter(zero.weights, ForTransport(interval.whole)));
      chain_.push_back(
          Instruction::Of(kernels::Copy{part, bucket.kept.gradients, /*accumulate=*/true}));
    }
    if (interval.is_final && groups_[zero.optimizer].size * groups_[zero.replicas].size > 1) {
      const Tensor part = Scatter(zero.optimizer, ForTransport(bucket.kept.gradients));
      if (groups_[zero.replicas].size > 1) SumInBuckets(zero.replicas, part);
      if (part != bucket.own.gradients)
        chain_.push_back(Instruction::Of(kernels::Copy{part, bucket.own.gradients}));
    }
    return std::exchange(chain_, {});
  }

 private:
  Tensor ForTransport(const Tensor& gradients) {
    if (parallel_.gradient_transport == Transport::kFp32) return gradients;
    const Tensor narrow = buffers_.New(DType::kBf16, gradients.rows, 1, Role::kReducing);
    chain_.push_back(Instruction::Of(kernels::Copy{gradients, narrow}));
    return narrow;
  }

  // In place. Returns this rank's part of the sum.
  Tensor Scatter(Group group, const Tensor& whole) {
    const Tensor part = groups_.OwnPart(group, whole);
    if (part != whole)
      chain_.push_back(Instruction::Of(Collective::kReduceScatter, group, whole, part));
    return part;
  }

  void SumInBuckets(Group group, const Tensor& gradients) {
    const int64_t count =
        CeilDiv(gradients.bytes(), static_cast<int64_t>(parallel_.bucket_mb * 0x1p20));
    const int64_t size =
        RoundUp(CeilDiv(gradients.rows, std::min(count, kMaxAllReducesOfABucket)), 64);
    for (int64_t first = 0; first < gradients.rows; first += size) {
      chain_.push_back(
          SumOver(group, gradients.Rows(first, std::min(size, gradients.rows - first))));
    }
  }

  const ParallelSettings& parallel_;
  const Groups& groups_;
  Buffers& buffers_;
  Chain chain_;
};

}  // namespace

void SumGradients(const ParallelSettings& parallel, const State& state, Program& program) {
  Routine& routine = program.gradients;
  // Only the first tensor rank adds a row-parallel linear's bias, so the ranks' last uses of the
  // vectors may differ. A last use that they share keeps their collectives in one order.
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.vectors && program.groups[Group::kTensor].size > 1)
      routine.push_back(Instruction::Of(kernels::Release{bucket.whole.gradients}));
  }
  std::multimap<int, Instruction> zeroes;  // by the position that they precede
  std::multimap<int, Chain> chains;        // by the position that they follow
  ChainBuilder builder(parallel, program);
  for (const UnshardInterval& interval :
       FindUnshardIntervals(state, &Flat::gradients, parallel.reshard, program.buffers, routine)) {
    zeroes.emplace(interval.first, Instruction::Of(kernels::Zero{interval.whole}));
    chains.emplace(interval.last, builder.After(interval));
  }

  Routine edited;
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.kept.gradients != bucket.whole.gradients)
      edited.push_back(Instruction::Of(kernels::Zero{bucket.kept.gradients}));
  }
  std::vector<Chain> open;
  const auto advance = [&] {
    for (Chain& chain : open) IssueStretch(chain, edited);
    std::erase_if(open, [](const Chain& chain) { return chain.empty(); });
  };
  for (int at = 0; at < std::ssize(routine); ++at) {
    while (auto zero = zeroes.extract(at)) edited.push_back(zero.mapped());
    edited.push_back(std::move(routine[at]));
    if (!chains.contains(at)) continue;
    while (auto chain = chains.extract(at)) open.push_back(std::move(chain.mapped()));
    advance();
  }
  while (!open.empty()) advance();

  // The last stage is done with a tied table long before the first, which needs its later sends.
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.tied) edited.push_back(SumOver(Group::kEnds, bucket.own.gradients));
  }
  routine = std::move(edited);
}

}  // namespace lockstep
