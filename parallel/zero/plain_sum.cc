#include <algorithm>
#include <utility>

#include "kernels/elementwise.h"
#include "kernels/exact_sum.h"
#include "kernels/reduce.h"
#include "parallel/zero/gradient_reducer.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxAllReducesOfABucket = 1024;

class PlainSum : public GradientReducer {
 public:
  PlainSum(const ParallelSettings& parallel, Program& program)
      : parallel_(parallel), groups_(program.groups), buffers_(program.buffers) {}

  void BeginStep(const FlatBucket& bucket, Routine& routine) override {
    if (bucket.kept.gradients != bucket.whole.gradients)
      routine.push_back(Instruction::Of(kernels::Zero{bucket.kept.gradients}));
  }

  Instruction Open(const UnshardInterval& interval) override {
    return Instruction::Of(kernels::Zero{interval.whole});
  }

  Chain Reduce(const UnshardInterval& interval) override {
    const FlatBucket& bucket = *interval.bucket;
    const ShardGroups zero = bucket.zero();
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
    if (interval.is_final && groups_[zero.optimizer].size * groups_[zero.replicas].size > 1) {
      const Tensor part = ReduceScatter(zero.optimizer, ForTransport(bucket.kept.gradients));
      if (groups_[zero.replicas].size > 1 && !bucket.compressed)
        AllReduceInParts(zero.replicas, part);
      if (part != OwnSums(bucket, groups_))
        chain_.push_back(Instruction::Of(kernels::Copy{part, bucket.own.gradients}));
    }
    return std::exchange(chain_, {});
  }

  // The last stage is done with a tied table long before the first, which needs its later sends.
  void EndStep(const FlatBucket& bucket, Routine& routine) override {
    if (bucket.tied)
      routine.push_back(Instruction::AllReduce(Group::kEnds, OwnSums(bucket, groups_)));
  }

  Instruction AddSquares(const Tensor& gradients, const Tensor& total) override {
    return Instruction::Of(kernels::Sum{gradients, total, /*squares=*/true});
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
      chain_.push_back(Instruction::AllReduce(
          group, gradients.Rows(first, std::min(size, gradients.rows - first))));
    }
  }

  const ParallelSettings& parallel_;
  const Groups& groups_;
  Buffers& buffers_;
  Chain chain_;
};

}  // namespace

std::unique_ptr<GradientReducer> NewPlainSum(const ParallelSettings& parallel, Program& program) {
  return std::make_unique<PlainSum>(parallel, program);
}

}  // namespace lockstep
