#include "graph/ops/norm.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/norm.h"

namespace lockstep {
namespace {

class NormOp : public TokenwiseOp {
 public:
  NormOp(float eps, float offset) : eps_(eps), offset_(offset) {}

  const char* name() const override { return "norm"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const Axis& axis = s.inputs[0].axis;
    const bool centred = s.parameters.size() > 1;
    if (axis.kind != Axis::kPlain && (centred || !axis.has_heads()))
      return BadInput("it takes the hidden width, or as RMSNorm that of heads");
    if (axis.width > kernels::kMaxNormWidth)
      return BadInput("a width of ", axis.width, " is above the limit of ", kernels::kMaxNormWidth);
    return ValueTypes{s.hidden.With(axis)};
  }
  ShardingRules Rules(const Signature& s) const override { return PointwiseRules(s); }

  void Forward(Emitter& e) const override {
    const int64_t runs = e.Input(0).rows * e.InputAxis(0).count;
    const Tensor statistics = e.Memo<Tensor>() = e.Temporary(DType::kF32, runs, 2);
    e.Emit(kernels::NormForward{.x = e.Input(0),
                                .weight = e.Weight(0),
                                .bias = e.Weight(1),
                                .y = e.Output(),
                                .statistics = statistics,
                                .eps = eps_,
                                .offset = offset_});
  }

  // The weights' gradients cost almost nothing in the same pass, so they are never put off.
  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::NormBackward{.x = e.Input(0),
                                 .weight = e.Weight(0),
                                 .statistics = e.Memo<Tensor>(),
                                 .dy = e.OutputGradient(),
                                 .dx = e.InputGradient(0),
                                 .dweight = e.WeightGradient(0),
                                 .dbias = e.WeightGradient(1),
                                 .offset = offset_});
  }

  Recompute recomputed_from() const override { return Recompute::kSelective; }

 private:
  float eps_;
  float offset_;
};

}  // namespace

Value RmsNorm(const Builder& b, Value x, float eps, float offset) {
  const int gain =
      b.AddVector("weight", LogicalTensor::kGain, Axis::Plain(x.axis().width), 1 - offset);
  return b.Apply(std::make_shared<NormOp>(eps, offset), {x}, {gain})[0];
}

Value LayerNorm(const Builder& b, Value x, float eps) {
  const int gain = b.AddVector("weight", LogicalTensor::kGain, Axis::Plain(x.axis().width), 1);
  const int bias = b.AddVector("bias", LogicalTensor::kBias, Axis::Plain(x.axis().width), 0);
  return b.Apply(std::make_shared<NormOp>(eps, 0), {x}, {gain, bias})[0];
}

}  // namespace lockstep
