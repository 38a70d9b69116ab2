#include "parallel/zero/grad_reduce.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/chain.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "parallel/zero/unshard_intervals.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxAllReducesOfABucket = 1024;

Instruction AllReduce(Group group, const Tensor& gradients) {
  return Instruction::Of(Collective::kAllReduce, group, gradients, gradients);
}

// Makes the chains that sum gradients, in whatever order the collectives take.
class Reductions {
 public:
  Reductions(const ParallelSettings& parallel, Program& program)
      : parallel_(parallel), groups_(program.groups), buffers_(program.buffers) {}

  // Takes what the interval's kernels added. After the final one, the bucket's own gradients hold
  // the sum.
  Chain Of(const UnshardInterval& interval) {
    const FlatBucket& bucket = *interval.bucket;
    const ShardGroups zero = bucket.zero();
    for (const auto& [group, first, count] : bucket.shares)
      chain_.push_back(AllReduce(group, interval.whole.Rows(first, count)));
    if (interval.whole != bucket.kept.gradients) {
      const Tensor part =
          ReduceScatter(zero.gradients, ReduceScatter(zero.weights, ForTransport(interval.whole)));
      chain_.push_back(
          Instruction::Of(kernels::Copy{part, bucket.kept.gradients, /*accumulate=*/true}));
    }
    if (interval.is_final && groups_[zero.optimizer].size * groups_[zero.replicas].size > 1) {
      const Tensor part = ReduceScatter(zero.optimizer, ForTransport(bucket.kept.gradients));
      if (groups_[zero.replicas].size > 1) AllReduceInParts(zero.replicas, part);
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

  // Works in place, and returns this rank's part of the sum.
  Tensor ReduceScatter(Group group, const Tensor& whole) {
    const Tensor part = groups_.OwnPart(group, whole);
    if (part != whole)
      chain_.push_back(Instruction::Of(Collective::kReduceScatter, group, whole, part));
    return part;
  }

  void AllReduceInParts(Group group, const Tensor& gradients) {
    const int64_t count =
        CeilDiv(gradients.bytes(), static_cast<int64_t>(parallel_.bucket_mb * 0x1p20));
    const int64_t size =
        RoundUp(CeilDiv(gradients.rows, std::min(count, kMaxAllReducesOfABucket)), 64);
    for (int64_t first = 0; first < gradients.rows; first += size) {
      chain_.push_back(
          AllReduce(group, gradients.Rows(first, std::min(size, gradients.rows - first))));
    }
  }

  const ParallelSettings& parallel_;
  const Groups& groups_;
  Buffers& buffers_;
  Chain chain_;
};

// Adds the squares of the gradients that this rank counts to their tensors' totals, in as few runs
// as can be. What lies between two rects is padding, whose gradient is zero.
void AddSquares(const State& state, const Tensor& totals, bool by_layer, Routine& routine) {
  std::vector<kernels::Sum> runs;
  bool open = false;
  for (const ShardRect& rect : state.rects) {
    const Tensor& gradients = rect.state.gradients;
    const Tensor total = by_layer ? totals.Rows(state.tensors[rect.tensor].layer, 1) : totals;
    const bool counted = gradients && rect.counted();
    if (counted && open && runs.back().x.buffer == gradients.buffer &&
        Tensor(runs.back().total) == total) {
      Tensor& run = runs.back().x;
      run.rows = (gradients.end() - run.offset) / SizeOf(gradients.dtype);
    } else if (counted) {
      runs.push_back({.x = gradients, .total = total, .squares = true});
    }
    open = counted;
  }
  for (const kernels::Sum& run : runs) routine.push_back(Instruction::Of(run));
}

}  // namespace

void ReduceGradients(const ParallelSettings& parallel, const State& state, Program& program,
                     Routine& routine) {
  // Only the first tensor rank adds a row-parallel linear's bias, so the ranks' last uses of the
  // vectors may differ. A last use that they share keeps their collectives in one order.
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.vectors && program.groups[Group::kTensor].size > 1)
      routine.push_back(Instruction::Of(kernels::Release{bucket.whole.gradients}));
  }
  Reductions reductions(parallel, program);
  std::multimap<int, Instruction> openings;  // by the position that they precede
  std::multimap<int, Chain> chains;          // by the position that they follow
  for (const UnshardInterval& interval :
       FindUnshardIntervals(state, &Flat::gradients, parallel.reshard, program.buffers, routine)) {
    openings.emplace(interval.first, Instruction::Of(kernels::Zero{interval.whole}));
    chains.emplace(interval.last, reductions.Of(interval));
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
    while (auto opening = openings.extract(at)) edited.push_back(opening.mapped());
    edited.push_back(std::move(routine[at]));
    if (!chains.contains(at)) continue;
    while (auto chain = chains.extract(at)) open.push_back(std::move(chain.mapped()));
    advance();
  }
  while (!open.empty()) advance();
  // The last stage is done with a tied table long before the first, which needs its later sends.
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.tied) edited.push_back(AllReduce(Group::kEnds, bucket.own.gradients));
  }
  routine = std::move(edited);
}

void AddGradientSquares(const State& state, const StepIo& io, Routine& routine) {
  AddSquares(state, io.metric(kGradientSquaresMetric), /*by_layer=*/false, routine);
  // The layers' norms take a pass of their own, so that asking for them changes no bit of the norm.
  if (const Tensor layers = io.metric(kLayerSquaresMetric))
    AddSquares(state, layers, /*by_layer=*/true, routine);
}

}  // namespace lockstep
