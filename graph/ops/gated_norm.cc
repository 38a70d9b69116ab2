#include "graph/ops/gated_norm.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/norm.h"
#include "graph/ops/pointwise.h"
#include "kernels/gated_norm.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

// Inputs: x, gate. Its one parameter, if it has a norm, is the weight.
class GatedNormOp : public TokenwiseOp {
 public:
  explicit GatedNormOp(const kernels::GateOptions& options) : options_(options) {}

  const char* name() const override { return "gated_norm"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs[0].axis.kind != Axis::kHeads || s.inputs[1].axis != s.inputs[0].axis)
      return BadInput("it takes two values with one width of heads");
    if (options_.width > kernels::kMaxGatedNormWidth)
      return BadInput("a norm over ", options_.width, " columns is above the limit of ",
                      kernels::kMaxGatedNormWidth);
    return ValueTypes{s.hidden.With(s.inputs[0].axis)};
  }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }
  Recompute recomputed_from() const override { return Recompute::kSelective; }

  void Forward(Emitter& e) const override { e.Emit(KernelTo(e, e.Output())); }

  // The weight's gradient costs almost nothing in the same pass, so it is never put off.
  void InputGradient(Emitter& e) const override {
    kernels::GatedNorm kernel = KernelTo(e, e.InputGradient(0));
    kernel.dy = e.OutputGradient();
    kernel.dgate = e.InputGradient(1);
    if (!kernel.weight) return e.Emit(kernel);
    const Tensor shares = e.Temporary(DType::kF32, kernel.runs(), kernel.x.cols);
    kernel.dweights = shares;
    e.Emit(kernel);
    const int64_t size = kernel.weight.size();
    e.Emit(kernels::ColumnSum{shares.Reshaped(shares.size() / size, size), e.WeightGradient(0)});
  }

 private:
  kernels::GatedNorm KernelTo(const Emitter& e, const Tensor& y) const {
    return {
        .x = e.Input(0), .gate = e.Input(1), .weight = e.Weight(0), .y = y, .options = options_};
  }

  kernels::GateOptions options_;
};

// `weights` is the axis of the norm's weight, whose items it takes one by one.
Value NormWithGate(const Builder& b, Value x, Value gate, kernels::GateOptions options,
                   const Axis& weights) {
  options.width = static_cast<int>(weights.width);
  const int gain = b.AddVector("weight", LogicalTensor::kGain, weights, 1);
  return b.Apply(std::make_shared<GatedNormOp>(options), {x, gate}, {gain})[0];
}

}  // namespace

Value GateHeads(const Builder& b, Value x, Value gate) {
  return b.Apply(std::make_shared<GatedNormOp>(kernels::GateOptions{.sigmoid = true}),
                 {x, gate})[0];
}

Value RmsNormThenGate(const Builder& b, Value x, Value gate, float eps, bool sigmoid) {
  return NormWithGate(b, x, gate, {.sigmoid = sigmoid, .eps = eps}, Axis::Plain(x.axis().width));
}

// Tensor ranks can split a single group, as its norm sums over them. Several they must each hold
// whole.
Value GateThenRmsNorm(const Builder& b, Value x, Value gate, float eps, int64_t groups) {
  if (groups == 1) return JointRmsNorm(b, SwiGlu(b, gate, x), eps);
  return NormWithGate(b, x, gate, {.gate_first = true, .eps = eps},
                      Axis::Heads(groups, x.axis().size() / groups));
}

}  // namespace lockstep
