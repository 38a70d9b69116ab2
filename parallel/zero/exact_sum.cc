#include "kernels/exact_sum.h"

#include "graph/metric_digits.h"
#include "parallel/zero/gradient_reducer.h"

namespace lockstep {
namespace {

// The plain sum's collectives are exact on rounded terms, so only the ends of the way differ.
class ExactSum : public GradientReducer {
 public:
  using GradientReducer::GradientReducer;

  void EndStep(const FlatBucket& bucket, Routine& routine) override {
    GradientReducer::EndStep(bucket, routine);
    routine.push_back(Instruction::Of(kernels::NarrowSums{OwnSums(bucket), bucket.own.gradients}));
  }

  Instruction AddSquares(const Tensor& gradients, const Tensor& total) override {
    return Instruction::Of(kernels::AddSquaresToDigits{gradients, DigitsOf(program_.io, total)});
  }
};

}  // namespace

std::unique_ptr<GradientReducer> NewExactSum(const ParallelSettings& parallel, Program& program) {
  return std::make_unique<ExactSum>(parallel, program);
}

}  // namespace lockstep
