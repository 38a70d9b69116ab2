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
  void Forward(Emitter& e) const override {
    e.Emit(kernels::Add{.a = e.Input(0), .b = e.Input(1), .y = e.Output()});
  }
  void InputGradient(Emitter& e) const override {
    e.PassGradient(0, e.OutputGradient());
    e.PassGradient(1, e.OutputGradient());
  }
};

class ActivationOp : public Op {
 public:
  explicit ActivationOp(kernels::Nonlinearity kind) : kind_(kind) {}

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

// Inputs: x, samples, positions. The mask is drawn again for the gradient, never saved.
class DropoutOp : public Op {
 public:
  explicit DropoutOp(float rate) : rate_(rate) {}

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
