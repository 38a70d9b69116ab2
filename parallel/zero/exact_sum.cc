#include "kernels/exact_sum.h"

#include "graph/metric_digits.h"
#include "parallel/zero/gradient_reducer.h"

namespace lockstep {
namespace {

// The plain sum's collectives are exact on rounded terms, so only the ends of the way differ.
class ExactSum : public GradientReducer {
 public:
  ExactSum(const ParallelSettings& parallel, Program& program)
      : program_(program), plain_(NewPlainSum(parallel, program)) {}

  void BeginStep(const FlatBucket& bucket, Routine& routine) override {
    plain_->BeginStep(bucket, routine);
  }
  Instruction Open(const UnshardInterval& interval) override { return plain_->Open(interval); }
  Chain Reduce(const UnshardInterval& interval) override { return plain_->Reduce(interval); }

  void EndStep(const FlatBucket& bucket, Routine& routine) override {
    plain_->EndStep(bucket, routine);
    routine.push_back(Instruction::Of(
        kernels::NarrowSums{OwnSums(bucket, program_.groups), bucket.own.gradients}));
  }

  Instruction AddSquares(const Tensor& gradients, const Tensor& total) override {
    return Instruction::Of(kernels::AddSquaresToDigits{gradients, DigitsOf(program_.io, total)});
  }

 private:
  const Program& program_;
  std::unique_ptr<GradientReducer> plain_;
};

}  // namespace

std::unique_ptr<GradientReducer> NewExactSum(const ParallelSettings& parallel, Program& program) {
  return std::make_unique<ExactSum>(parallel, program);
}

}  // namespace lockstep
