#include "parallel/zero/gradient_reducer.h"

#include <algorithm>
#include <utility>

#include "kernels/elementwise.h"
#include "kernels/exact_sum.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxAllReducesOfABucket = 1024;

}  // namespace

void GradientReducer::BeginStep(const FlatBucket& bucket, Routine& routine) {
  if (bucket.kept.gradients != bucket.whole.gradients)
    routine.push_back(Instruction::Of(kernels::Zero{bucket.kept.gradients}));
}

Instruction GradientReducer::Open(const UnshardInterval& interval) {
  return Instruction::Of(kernels::Zero{interval.whole});
}

Chain GradientReducer::Reduce(const UnshardInterval& interval) {
  const FlatBucket& bucket = *interval.bucket;
  const ShardGroups zero = bucket.zero();
  const Groups& groups = program_.groups;
  for (const auto& [group, first, count] : bucket.shares)
    chain_.push_back(Instruction::AllReduce(group, interval.whole.Rows(first, count)));
  if (interval.whole != bucket.kept.gradients) {
    const Tensor part =
        ReduceScatter(zero.gradients, ReduceScatter(zero.weights, ForTransport(interval.whole)));
    chain_.push_back(
        part.dtype == DType::kF64
            ? Instruction::Of(kernels::AddSums{part, bucket.kept.gradients})
            : Instruction::Of(kernels::Copy{part, bucket.kept.gradients, /*accumulate=*/true}));
  }
  if (interval.is_final && groups[zero.optimizer].size * groups[zero.replicas].size > 1) {
    const Tensor part = ReduceScatter(zero.optimizer, ForTransport(bucket.kept.gradients));
    if (groups[zero.replicas].size > 1 && !bucket.compressed) AllReduceInParts(zero.replicas, part);
    if (part != OwnSums(bucket))
      chain_.push_back(Instruction::Of(kernels::Copy{part, bucket.own.gradients}));
  }
  return std::exchange(chain_, {});
}

// The last stage is done with a tied table long before the first, which needs its later sends.
void GradientReducer::EndStep(const FlatBucket& bucket, Routine& routine) {
  if (bucket.tied) routine.push_back(Instruction::AllReduce(Group::kEnds, OwnSums(bucket)));
}

Instruction GradientReducer::AddSquares(const Tensor& gradients, const Tensor& total) {
  return Instruction::Of(kernels::Sum{gradients, total, /*squares=*/true});
}

Tensor GradientReducer::ForTransport(const Tensor& gradients) {
  if (parallel_.gradient_transport == Transport::kFp32) return gradients;
  const Tensor narrow = program_.buffers.New(DType::kBf16, gradients.rows, 1, Role::kReducing);
  chain_.push_back(Instruction::Of(kernels::Copy{gradients, narrow}));
  return narrow;
}

// Works in place, and returns this rank's part of the sum.
Tensor GradientReducer::ReduceScatter(Group group, const Tensor& whole) {
  const Tensor part = program_.groups.OwnPart(group, whole);
  if (part != whole)
    chain_.push_back(Instruction::Of(Collective::kReduceScatter, group, whole, part));
  return part;
}

void GradientReducer::AllReduceInParts(Group group, const Tensor& gradients) {
  const int64_t count =
      CeilDiv(gradients.bytes(), static_cast<int64_t>(parallel_.bucket_mb * 0x1p20));
  const int64_t size =
      RoundUp(CeilDiv(gradients.rows, std::min(count, kMaxAllReducesOfABucket)), 64);
  for (int64_t first = 0; first < gradients.rows; first += size) {
    chain_.push_back(Instruction::AllReduce(
        group, gradients.Rows(first, std::min(size, gradients.rows - first))));
  }
}

}  // namespace lockstep
