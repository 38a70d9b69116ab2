#include "graph/ops/norm.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/norm.h"

namespace lockstep {
namespace {

class NormOp : public Op {
 public:
  explicit NormOp(float eps) : eps_(eps) {}

  void Forward(Emitter& e) const override {
    const int64_t runs = e.Input(0).rows * e.InputAxis(0).count;
    const Tensor statistics = e.Memo<Tensor>() = e.Temporary(DType::kF32, runs, 2);
    e.Emit(kernels::NormForward{.x = e.Input(0),
                                .weight = e.Weight(0),
                                .bias = e.Weight(1),
                                .y = e.Output(),
                                .statistics = statistics,
                                .eps = eps_});
  }

  // The weights' gradients cost almost nothing in the same pass, so they are never put off.
  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::NormBackward{.x = e.Input(0),
                                 .weight = e.Weight(0),
                                 .statistics = e.Memo<Tensor>(),
                                 .dy = e.OutputGradient(),
                                 .dx = e.InputGradient(0),
                                 .dweight = e.WeightGradient(0),
                                 .dbias = e.WeightGradient(1)});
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
