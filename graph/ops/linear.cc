#include "graph/ops/linear.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

class LinearOp : public Op {
 public:
  void Forward(Emitter& e) const override {
    e.Emit(kernels::Matmul{.a = e.Input(0),
                           .b = e.Weight(0),
                           .bias = AddsBias(e) ? e.Weight(1) : Tensor{},
                           .c = e.Output(),
                           .transpose_b = true});
  }

  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::Matmul{.a = e.OutputGradient(), .b = e.Weight(0), .c = e.InputGradient(0)});
  }

  void WeightGradient(Emitter& e) const override {
    e.Emit(kernels::Matmul{.a = e.OutputGradient(),
                           .b = e.Input(0),
                           .c = e.WeightGradient(0),
                           .transpose_a = true,
                           .accumulate = true});
    if (AddsBias(e)) e.Emit(kernels::ColumnSum{e.OutputGradient(), e.WeightGradient(1)});
  }

 private:
  // Where ranks split the input, their outputs are summed, and one bias is enough.
  static bool AddsBias(const Emitter& e) { return e.Weight(1) && e.InputAxis(0).first == 0; }
};

}  // namespace

std::vector<Value> Linear(const Builder& b, Value x, const std::vector<Projection>& projections,
                          LinearOptions options) {
  const auto form = options.transposed ? LogicalTensor::kTransposed : LogicalTensor::kMatrix;
  Parameter weight{.cols = x.axis(), .kind = Parameter::kLinear};
  Parameter bias{.cols = Axis::Plain(1)};
  std::vector<Axis> outputs;

  for (auto begin = projections.begin(), end = begin; begin != projections.end(); begin = end) {
    int64_t rows = 0;
    for (; end != projections.end() && end->name == begin->name; ++end) rows += end->axis.size();
    const Builder scope = b.Scope(begin->name);
    const int matrix = scope.Matrix("weight", rows, x.axis().size(), form);
    const int vector = options.bias ? scope.Vector("bias", rows, 0) : -1;
    for (int64_t first_row = 0; begin != end; first_row += (begin++)->axis.size()) {
      weight.sections.push_back({matrix, first_row, begin->axis});
      bias.sections.push_back({vector, first_row, begin->axis});
      outputs.push_back(begin->axis);
    }
  }

  std::vector<int> parameters = {b.AddParameter(weight)};
  if (options.bias) parameters.push_back(b.AddParameter(bias));
  return b.Apply(std::make_shared<LinearOp>(), {x}, parameters, outputs);
}

}  // namespace lockstep
