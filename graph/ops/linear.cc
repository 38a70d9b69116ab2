#include "graph/ops/linear.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

class LinearOp : public TokenwiseOp {
 public:
  const char* name() const override { return "linear"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const Axis& in = s.inputs[0].axis;
    ValueTypes outputs;
    for (const Parameter::Section& section : s.parameters[0]->sections) {
      if (section.axis.tensor_parallel() != IsColumnParallel(s))
        return BadInput(
            "one list of projections cannot lead both to the hidden width and to others");
      outputs.push_back(s.hidden.With(section.axis));
    }
    if (in.kind == Axis::kKvHeads || (in.tensor_parallel() && IsColumnParallel(s)))
      return BadInput("it leads from the hidden width, or to it from that of the heads or the MLP");
    return outputs;
  }
  // Megatron's column-parallel and row-parallel linears.
  ShardingRules Rules(const Signature& s) const override {
    if (IsColumnParallel(s)) return {ByFeature(s)};
    if (s.inputs[0].axis.tensor_parallel()) return {ByFeature(s, Placement::kPartial)};
    return PointwiseRules(s);
  }
  bool separable() const override { return true; }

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
    AddWeightGradient(e, 0, e.OutputGradient(), e.Input(0));
    if (AddsBias(e)) e.Emit(kernels::ColumnSum{e.OutputGradient(), e.WeightGradient(1)});
  }

 private:
  static bool IsColumnParallel(const Signature& s) {
    return s.parameters[0]->row_axis().tensor_parallel();
  }
  // Where ranks split the input, their outputs are summed, and one bias is enough.
  static bool AddsBias(const Emitter& e) { return e.Weight(1) && e.InputAxis(0).first == 0; }
};

}  // namespace

std::vector<Value> Linear(const Builder& b, Value x, const std::vector<Projection>& projections,
                          LinearOptions options) {
  const auto form = options.transposed ? LogicalTensor::kTransposed : LogicalTensor::kMatrix;
  Parameter weight{.cols = x.axis()};
  Parameter bias{.cols = Axis::Plain(1)};
  if (projections.empty()) b.Refuse("a list of projections is empty");

  for (auto begin = projections.begin(), end = begin; begin != projections.end(); begin = end) {
    int64_t rows = 0;
    for (; end != projections.end() && end->name == begin->name; ++end) rows += end->axis.size();
    const Builder scope = b.Scope(begin->name);
    const int matrix = scope.Matrix("weight", options.use, rows, x.axis().size(), form);
    const int vector = options.bias ? scope.Vector("bias", LogicalTensor::kBias, rows, 0) : -1;
    for (int64_t first_row = 0; begin != end; first_row += (begin++)->axis.size()) {
      weight.sections.push_back({matrix, first_row, begin->axis});
      bias.sections.push_back({vector, first_row, begin->axis});
    }
  }

  std::vector<int> parameters = {b.AddParameter(weight)};
  if (options.bias) parameters.push_back(b.AddParameter(bias));
  return b.Apply(std::make_shared<LinearOp>(), {x}, parameters);
}

void AddWeightGradient(Emitter& e, int weight, const Tensor& dy, const Tensor& x) {
  const Tensor sum = e.WeightGradient(weight);
  e.Emit(kernels::Matmul{.a = dy, .b = x, .c = sum, .transpose_a = true, .accumulate = true});
}

}  // namespace lockstep
