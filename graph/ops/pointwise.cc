#include "graph/ops/pointwise.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/activation.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"
#include "kernels/rowwise.h"
#include "kernels/squared_relu.h"

namespace lockstep {
namespace {

// An op whose output elements each depend on the same elements of its inputs.
class ElementwiseOp : public TokenwiseOp {
 public:
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs.back().axis != s.inputs[0].axis) return BadInput("two values differ in width");
    return ValueTypes{s.hidden.With(s.inputs[0].axis)};
  }
  ShardingRules Rules(const Signature& s) const override { return PointwiseRules(s); }
};

class AddOp : public ElementwiseOp {
 public:
  const char* name() const override { return "add"; }
  // Partial sums are added first, and then need only one all-reduce.
  ShardingRules Rules(const Signature& s) const override {
    ShardingRules rules = PointwiseRules(s);
    rules.insert(rules.begin(), Uniformly(s, Placement::kPartial));
    return rules;
  }

  void Forward(Emitter& e) const override {
    e.Emit(kernels::Add{.a = e.Input(0), .b = e.Input(1), .y = e.Output()});
  }
  void InputGradient(Emitter& e) const override {
    e.PassGradient(0, e.OutputGradient());
    e.PassGradient(1, e.OutputGradient());
  }
};

class ActivationOp : public ElementwiseOp {
 public:
  explicit ActivationOp(kernels::Nonlinearity kind) : kind_(kind) {}

  const char* name() const override { return "activation"; }
  void Forward(Emitter& e) const override {
    e.Emit(kernels::ActivationForward{
        .x = e.Input(0), .up = e.Input(1), .y = e.Output(), .kind = kind_});
  }
  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::ActivationBackward{.x = e.Input(0),
                                       .up = e.Input(1),
                                       .dy = e.OutputGradient(),
                                       .dx = e.InputGradient(0),
                                       .dup = e.InputGradient(1),
                                       .kind = kind_});
  }

  Recompute recomputed_from() const override { return Recompute::kSelective; }

 private:
  kernels::Nonlinearity kind_;
};

class SquaredReluOp : public ElementwiseOp {
 public:
  const char* name() const override { return "squared_relu"; }
  void Forward(Emitter& e) const override {
    e.Emit(kernels::SquaredRelu{.x = e.Input(0), .y = e.Output()});
  }
  void InputGradient(Emitter& e) const override {
    e.Emit(
        kernels::SquaredRelu{.x = e.Input(0), .dy = e.OutputGradient(), .dx = e.InputGradient(0)});
  }

  Recompute recomputed_from() const override { return Recompute::kSelective; }
};

class ScaleOp : public ElementwiseOp {
 public:
  explicit ScaleOp(float factor) : factor_(factor) {}

  const char* name() const override { return "scale"; }
  void Forward(Emitter& e) const override {
    e.Emit(kernels::Scale{e.Input(0), e.Output(), factor_});
  }
  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::Scale{e.OutputGradient(), e.InputGradient(0), factor_});
  }

 private:
  float factor_;
};

// Inputs: x, gate.
class SigmoidGateOp : public ElementwiseOp {
 public:
  const char* name() const override { return "sigmoid_gate"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs[0].axis.kind != Axis::kPlain || s.inputs[1].axis != Axis::Plain(1))
      return BadInput("it takes the hidden width, and a width of 1");
    return ValueTypes{s.hidden.With(s.inputs[0].axis)};
  }
  void Forward(Emitter& e) const override {
    e.Emit(kernels::SigmoidGate{e.Input(0), e.Input(1), e.Output()});
  }
  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::SigmoidGate{e.OutputGradient(), e.Input(1), e.InputGradient(0), e.Input(0),
                                e.InputGradient(1)});
  }
};

class ConcatOp : public ElementwiseOp {
 public:
  const char* name() const override { return "concat"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const auto& [left, right] = std::tie(s.inputs[0].axis, s.inputs[1].axis);
    if (left.kind != Axis::kPlain || right.kind != Axis::kPlain)
      return BadInput("it takes plain widths");
    return ValueTypes{s.hidden.With(Axis::Plain(left.size() + right.size()))};
  }
  void Forward(Emitter& e) const override {
    for (const int i : {0, 1}) e.Emit(kernels::Copy{e.Input(i), Side(e, e.Output(), i)});
  }
  void InputGradient(Emitter& e) const override {
    for (const int i : {0, 1})
      e.Emit(kernels::Copy{Side(e, e.OutputGradient(), i), e.InputGradient(i)});
  }

 private:
  static Tensor Side(const Emitter& e, const Tensor& both, int i) {
    return both.Cols(i * e.Input(0).cols, e.Input(i).cols);
  }
};

// Inputs: x, samples, positions. The mask is drawn again for the gradient, never saved.
class DropoutOp : public ElementwiseOp {
 public:
  explicit DropoutOp(float rate) : rate_(rate) {}

  const char* name() const override { return "dropout"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs[0].axis.kind != Axis::kPlain) return BadInput("it takes the hidden width");
    if (!(rate_ > 0 && rate_ < 1)) return BadInput("its rate must be from 0 to below 1");
    return ValueTypes{s.hidden.With(s.inputs[0].axis)};
  }

  void Forward(Emitter& e) const override {
    if (e.options().training) {
      Drop(e, e.Input(0), e.Output());
    } else {
      e.SetOutput(e.Input(0));
    }
  }
  void InputGradient(Emitter& e) const override { Drop(e, e.OutputGradient(), e.InputGradient(0)); }

 private:
  void Drop(Emitter& e, const Tensor& x, const Tensor& y) const {
    e.Emit(kernels::Dropout{.x = x,
                            .samples = e.Input(1),
                            .positions = e.Input(2),
                            .y = y,
                            .mask = {rate_, e.RandomKey()}});
  }

  float rate_;
};

}  // namespace

Value Add(const Builder& b, Value x, Value y) {
  return b.Apply(std::make_shared<AddOp>(), {x, y})[0];
}

Value Gelu(const Builder& b, Value x) {
  return b.Apply(std::make_shared<ActivationOp>(kernels::Nonlinearity::kGeluTanh), {x})[0];
}

Value SquaredRelu(const Builder& b, Value x) {
  return b.Apply(std::make_shared<SquaredReluOp>(), {x})[0];
}

Value SwiGlu(const Builder& b, Value gate, Value up) {
  return b.Apply(std::make_shared<ActivationOp>(kernels::Nonlinearity::kSilu), {gate, up})[0];
}

Value GeGlu(const Builder& b, Value gate, Value up) {
  return b.Apply(std::make_shared<ActivationOp>(kernels::Nonlinearity::kGeluTanh), {gate, up})[0];
}

Value Scale(const Builder& b, Value x, float factor) {
  return b.Apply(std::make_shared<ScaleOp>(factor), {x})[0];
}

Value SigmoidGate(const Builder& b, Value x, Value gate) {
  return b.Apply(std::make_shared<SigmoidGateOp>(), {x, gate})[0];
}

Value Concat(const Builder& b, Value left, Value right) {
  return b.Apply(std::make_shared<ConcatOp>(), {left, right})[0];
}

Value Dropout(const Builder& b, Value x, float rate) {
  if (rate == 0) return x;
  const std::vector inputs = {x, b.Input(tokens::kSample), b.Input(tokens::kIndex)};
  return b.Apply(std::make_shared<DropoutOp>(rate), inputs)[0];
}

}  // namespace lockstep
