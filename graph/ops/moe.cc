#include "graph/ops/moe.h"

#include "graph/ops/moe_op.h"
#include "kernels/tally.h"

namespace lockstep {
namespace {

// Returns the router's index among the model's.
int AddRouterMetrics(const Builder& b, const RoutingOptions& routing) {
  b.AddCount(tokens::kNotPadding);
  const int index = b.AddMetric({kDroppedMetric});
  b.AddMetric({.name = LoadsMetric(index), .size = routing.experts});
  if (routing.balance_weight > 0) b.AddMetric({kBalanceLossMetric, &tokens::kNotPadding});
  if (routing.z_weight > 0) b.AddMetric({kRouterZLossMetric, &tokens::kNotPadding});
  return index;
}

// DeepSeek-V3's balancing without an auxiliary loss.
Parameter RoutingBias(const Builder& b, const RoutingOptions& routing, int index) {
  const int bias = b.Vector(kRouterBiasName, LogicalTensor::kRoutingBias, routing.experts, 0);
  const auto rate = static_cast<float>(routing.bias_rate);
  return {.sections = {{bias, 0, Axis::Plain(routing.experts)}},
          .cols = Axis::Plain(1),
          .rule = [=](const Tensor& values, const StepIo& io) {
            return Instruction::Of(kernels::Rebalance{io.metric(LoadsMetric(index)), values, rate});
          }};
}

// The router's, and the experts' two, with tensors for each expert.
std::vector<Parameter> PlainWeights(const Builder& b, const Builder& out, const Axis& hidden,
                                    const Axis& routed_by, int64_t count,
                                    const ExpertOptions& experts) {
  constexpr auto kExpert = LogicalTensor::kExpert;
  const auto& [ffn, names, clamped, ungated] = experts;
  const Axis width = Axis::ExpertFfn(ffn);
  const int router = b.Matrix("gate.weight", LogicalTensor::kRouter, count, routed_by.size());
  Parameter gate_up = {.cols = hidden, .matrices = count};
  Parameter down = {.cols = width, .matrices = count};
  for (int64_t e = 0; e < count; ++e) {
    const auto name = [&](const std::string& matrix) {
      return "experts." + std::to_string(e) + "." + matrix + ".weight";
    };
    for (const std::string& half :
         ungated ? std::vector{names.up} : std::vector{names.gate, names.up})
      gate_up.sections.push_back({b.Matrix(name(half), kExpert, ffn, hidden.size()), 0, width});
    down.sections.push_back({out.Matrix(name(names.down), kExpert, hidden.size(), ffn), 0, hidden});
  }
  return {{{{router, 0, Axis::Plain(count)}}, routed_by}, gate_up, down};
}

// The same three as gpt-oss stores them, and then their biases. Those of the down projections stay
// with the tokens, as one dense matrix.
std::vector<Parameter> StackedWeights(const Builder& b, const Builder& out, const Axis& hidden,
                                      int64_t count, int64_t ffn) {
  const auto stack = [&](const Builder& scope, const char* name, LogicalTensor::Use use,
                         const Axis& rows, const Axis& cols) {
    Parameter parameter = {.cols = cols, .matrices = count};
    for (const int tensor : scope.Stack(name, use, count, rows.size(), cols.size()))
      parameter.sections.push_back({tensor, 0, rows});
    return parameter;
  };
  const Axis experts = Axis::Plain(count);
  const Builder zeros = b.ScaleInit(0);
  Axis pairs = Axis::ExpertFfn(ffn);
  pairs.width = 2;
  return {
      {{{b.Matrix("router.weight", LogicalTensor::kRouter, count, hidden.size()), 0, experts}},
       hidden},
      stack(b, "experts.gate_up_proj", LogicalTensor::kExpert, pairs, hidden),
      stack(out, "experts.down_proj", LogicalTensor::kExpert, hidden, Axis::ExpertFfn(ffn)),
      {{{b.Vector("router.bias", LogicalTensor::kBias, count, 0), 0, experts}}, Axis::Plain(1)},
      stack(zeros, "experts.gate_up_proj_bias", LogicalTensor::kExpertBias, pairs, Axis::Plain(1)),
      {{{zeros.Matrix("experts.down_proj_bias", LogicalTensor::kBias, count, hidden.size()), 0,
         experts}},
       hidden}};
}

}  // namespace

Value Moe(const Builder& b, const Builder& out, Value x, const RoutingOptions& routing,
          const ExpertOptions& experts, std::optional<Value> routed_by) {
  const int index = AddRouterMetrics(b, routing);
  std::vector<int> parameters;
  for (const Parameter& parameter :
       experts.clamped
           ? StackedWeights(b, out, x.axis(), routing.experts, experts.width)
           : PlainWeights(b, out, x.axis(), routed_by.value_or(x).axis(), routing.experts, experts))
    parameters.push_back(b.AddParameter(parameter));
  if (routing.biased) parameters.push_back(b.AddParameter(RoutingBias(b, routing, index)));
  std::vector inputs = {x, b.Input(tokens::kSample), b.Input(tokens::kIndex),
                        b.Input(tokens::kPadding)};
  if (routed_by) inputs.push_back(*routed_by);
  return b.Apply(NewMoeOp(routing, experts.clamped, index), inputs, parameters)[0];
}

}  // namespace lockstep
