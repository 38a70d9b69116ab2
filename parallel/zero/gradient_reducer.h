#pragma once

#include <memory>

#include "config/settings.h"
#include "graph/chain.h"
#include "graph/program.h"
#include "parallel/zero/unshard_intervals.h"

namespace lockstep {

// How the gradients that GEMMs write become one sum over micro-batches and ranks, and that sum a
// norm. parallel/zero/grad_reduce decides when each of these runs, and a reducer what it does.
// This base class sums in whatever order the collectives take.
class GradientReducer {
 public:
  GradientReducer(const ParallelSettings& parallel, Program& program)
      : program_(program), parallel_(parallel) {}
  virtual ~GradientReducer() = default;

  virtual void BeginStep(const FlatBucket& bucket, Routine& routine);
  // Prepares the buffer that an interval's kernels add to.
  virtual Instruction Open(const UnshardInterval& interval);
  // Takes what they added. After the final interval, the bucket's own gradients hold the sum.
  virtual Chain Reduce(const UnshardInterval& interval);
  virtual void EndStep(const FlatBucket& bucket, Routine& routine);

  // Adds the squares of a run of summed gradients to `total`.
  virtual Instruction AddSquares(const Tensor& gradients, const Tensor& total);

 protected:
  // The part of a bucket's sums that this rank updates from.
  Tensor OwnSums(const FlatBucket& bucket) const {
    return program_.groups.OwnPart(bucket.zero().optimizer, bucket.kept.gradients);
  }

  Program& program_;

 private:
  Tensor ForTransport(const Tensor& gradients);
  Tensor ReduceScatter(Group group, const Tensor& whole);
  void AllReduceInParts(Group group, const Tensor& gradients);

  const ParallelSettings& parallel_;
  Chain chain_;
};

// For buckets in f64, to which compiler/passes/exact_terms has rounded what each micro-batch adds.
// No order then changes a bit of the sums, or of the norm.
std::unique_ptr<GradientReducer> NewExactSum(const ParallelSettings& parallel, Program& program);

}  // namespace lockstep
