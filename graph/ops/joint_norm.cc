#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/norm.h"
#include "kernels/reduce.h"
#include "kernels/split_norm.h"

namespace lockstep {
namespace {

// Where tensor ranks hold copies of a key-value head, each copy counts in the sum of squares and in
// the number of columns alike, and the copies' gradients add up to the head's.
class JointNormOp : public TokenwiseOp {
 public:
  explicit JointNormOp(float eps) : eps_(eps) {}

  const char* name() const override { return "joint_norm"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (!s.inputs[0].axis.has_heads()) return BadInput("it takes the width of heads");
    return ValueTypes{s.hidden.With(s.inputs[0].axis)};
  }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }
  Recompute recomputed_from() const override { return Recompute::kSelective; }

  void Forward(Emitter& e) const override {
    e.Memo<Tensor>() = SumOverHeads(e, {e.Input(0), e.Input(0)});
    e.Emit(KernelTo(e, e.Output()));
  }

  void InputGradient(Emitter& e) const override {
    kernels::SplitNorm kernel = KernelTo(e, e.InputGradient(0));
    kernel.dy = e.OutputGradient();
    kernel.dots = SumOverHeads(e, {e.OutputGradient(), e.Input(0), e.Weight(0)});
    kernel.terms = e.TemporaryLike(e.Input(0));
    e.Emit(kernel);
    e.Emit(kernels::ColumnSum{kernel.terms, e.WeightGradient(0)});
  }

 private:
  static Tensor SumOverHeads(Emitter& e, kernels::RowDot dot) {
    dot.dots = e.Temporary(DType::kF32, dot.a.rows, 1);
    e.Emit(dot);
    e.AllReduce(e.InputAxis(0), dot.dots);
    return dot.dots;
  }

  kernels::SplitNorm KernelTo(Emitter& e, const Tensor& y) const {
    const int64_t count = e.Input(0).cols * e.RanksAlong(e.InputAxis(0)).size;
    return {e.Input(0), e.Weight(0), e.Memo<Tensor>(), y, static_cast<float>(count), eps_};
  }

  float eps_;
};

}  // namespace

Value JointRmsNorm(const Builder& b, Value x, float eps) {
  const int gain = b.AddVector("weight", LogicalTensor::kGain, x.axis(), 1);
  return b.Apply(std::make_shared<JointNormOp>(eps), {x}, {gain})[0];
}

}  // namespace lockstep
