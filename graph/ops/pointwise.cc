#include "graph/ops/pointwise.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/activation.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"

namespace lockstep {
namespace {

class AddOp : public Op {
 public:
  void Forward(Lowering& l) const override {
    l.Emit(kernels::Add{.a = l.Input(0), .b = l.Input(1), .y = l.Output()});
  }
  void InputGradient(Lowering& l) const override {
    l.PassGradient(0, l.OutputGradient());
    l.PassGradient(1, l.OutputGradient());
  }
};

class ActivationOp : public Op {
 public:
  explicit ActivationOp(kernels::Nonlinearity kind) : kind_(kind) {}

  void Forward(Lowering& l) const override {
    l.Emit(kernels::ActivationForward{
        .x = l.Input(0), .up = l.Input(1), .y = l.Output(), .kind = kind_});
  }
  void InputGradient(Lowering& l) const override {
    l.Emit(kernels::ActivationBackward{.x = l.Input(0),
                                       .up = l.Input(1),
                                       .dy = l.OutputGradient(),
                                       .dx = l.InputGradient(0),
                                       .dup = l.InputGradient(1),
                                       .kind = kind_});
  }

  Recompute recomputed_from() const override { return Recompute::kSelective; }

 private:
  kernels::Nonlinearity kind_;
};

// Inputs: x, samples, positions. The mask is drawn again for the gradient, never saved.
class DropoutOp : public Op {
 public:
  explicit DropoutOp(float rate) : rate_(rate) {}

  void Forward(Lowering& l) const override {
    if (l.options().training) {
      Drop(l, l.Input(0), l.Output());
    } else {
      l.SetOutput(l.Input(0));
    }
  }
  void InputGradient(Lowering& l) const override {
    Drop(l, l.OutputGradient(), l.InputGradient(0));
  }

 private:
  void Drop(Lowering& l, const Tensor& x, const Tensor& y) const {
    l.Emit(kernels::Dropout{.x = x,
                            .samples = l.Input(1),
                            .positions = l.Input(2),
                            .y = y,
                            .mask = {rate_, l.RandomKey()}});
  }

  float rate_;
};

}  // namespace

Value operator+(Value a, Value b) {
  return Builder(*a.graph, 0)
      .Scope("add")
      .Apply(std::make_shared<AddOp>(), {a, b}, {}, {a.axis()})[0];
}

Value Gelu(const Builder& b, Value x) {
  const auto op = std::make_shared<ActivationOp>(kernels::Nonlinearity::kGeluTanh);
  return b.Apply(op, {x}, {}, {x.axis()})[0];
}

Value SwiGlu(const Builder& b, Value gate, Value up) {
  const auto op = std::make_shared<ActivationOp>(kernels::Nonlinearity::kSilu);
  return b.Apply(op, {gate, up}, {}, {gate.axis()})[0];
}

Value Dropout(const Builder& b, Value x, float rate) {
  if (rate == 0) return x;
  LS_CHECK(x.axis().kind == Axis::kPlain);
  const std::vector inputs = {x, b.Tokens(TokenField::kSample), b.Tokens(TokenField::kIndex)};
  return b.Apply(std::make_shared<DropoutOp>(rate), inputs, {}, {x.axis()})[0];
}

}  // namespace lockstep
