#include "graph/ops/norm.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/norm.h"

namespace lockstep {
namespace {

class NormOp : public Op {
 public:
  explicit NormOp(float eps) : eps_(eps) {}

  void Forward(Lowering& l) const override {
    const int64_t runs = l.Input(0).rows * l.InputAxis(0).count;
    const Tensor statistics = l.Memo<Tensor>() = l.Temporary(DType::kF32, runs, 2);
    l.Emit(kernels::NormForward{.x = l.Input(0),
                                .weight = l.Weight(0),
                                .bias = l.Weight(1),
                                .y = l.Output(),
                                .statistics = statistics,
                                .eps = eps_});
  }

  // The weights' gradients cost almost nothing in the same pass, so they are never put off.
  void InputGradient(Lowering& l) const override {
    l.Emit(kernels::NormBackward{.x = l.Input(0),
                                 .weight = l.Weight(0),
                                 .statistics = l.Memo<Tensor>(),
                                 .dy = l.OutputGradient(),
                                 .dx = l.InputGradient(0),
                                 .dweight = l.WeightGradient(0),
                                 .dbias = l.WeightGradient(1)});
  }

  Recompute recomputed_from() const override { return Recompute::kSelective; }

 private:
  float eps_;
};

int VectorParameter(const Builder& b, const char* name, Value x, float initial) {
  const int64_t width = x.axis().width;
  return b.AddParameter(
      {{{b.Vector(name, width, initial), 0, Axis::Plain(width)}}, Axis::Plain(1)});
}

}  // namespace

Value RmsNorm(const Builder& b, Value x, float eps) {
  const int weight = VectorParameter(b, "weight", x, 1);
  return b.Apply(std::make_shared<NormOp>(eps), {x}, {weight}, {x.axis()})[0];
}

Value LayerNorm(const Builder& b, Value x, float eps) {
  const int weight = VectorParameter(b, "weight", x, 1);
  const int bias = VectorParameter(b, "bias", x, 0);
  return b.Apply(std::make_shared<NormOp>(eps), {x}, {weight, bias}, {x.axis()})[0];
}

}  // namespace lockstep
