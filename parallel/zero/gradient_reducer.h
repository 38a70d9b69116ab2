#pragma once

#include <memory>

#include "config/settings.h"
#include "graph/chain.h"
#include "graph/program.h"
#include "parallel/zero/unshard_intervals.h"

namespace lockstep {

// How the gradients that GEMMs write become one sum over micro-batches and ranks, and that sum a
// norm. parallel/zero/grad_reduce decides when each of these runs, and a reducer what it does.
class GradientReducer {
 public:
  virtual ~GradientReducer() = default;

  virtual void BeginStep(const FlatBucket& bucket, Routine& routine) = 0;
  // Prepares the buffer that an interval's kernels add to.
  virtual Instruction Open(const UnshardInterval& interval) = 0;
  // Takes what they added. After the final interval, the bucket's own gradients hold the sum.
  virtual Chain Reduce(const UnshardInterval& interval) = 0;
  virtual void EndStep(const FlatBucket& bucket, Routine& routine) = 0;

  // Adds the squares of a run of summed gradients to `total`.
  virtual Instruction AddSquares(const Tensor& gradients, const Tensor& total) = 0;
};

// The part of a bucket's sums that this rank updates from.
inline Tensor OwnSums(const FlatBucket& bucket, const Groups& groups) {
  return groups.OwnPart(bucket.zero().optimizer, bucket.kept.gradients);
}

// Sums in whatever order the collectives take.
std::unique_ptr<GradientReducer> NewPlainSum(const ParallelSettings& parallel, Program& program);

// For buckets in f64, to which compiler/passes/exact_terms has rounded what each micro-batch adds.
// No order then changes a bit of the sums, or of the norm.
std::unique_ptr<GradientReducer> NewExactSum(const ParallelSettings& parallel, Program& program);

}  // namespace lockstep
