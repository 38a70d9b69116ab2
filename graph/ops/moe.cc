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

}  // namespace

Value Moe(const Builder& b, const Builder& out, Value x, int64_t ffn, const RoutingOptions& routing,
          const ExpertNames& names) {
  constexpr auto kExpert = LogicalTensor::kExpert;
  const int64_t hidden = x.axis().size();
  const Axis width = Axis::ExpertFfn(ffn);
  const int router = b.Matrix("gate.weight", LogicalTensor::kRouter, routing.experts, hidden);
  const Parameter gate = {{{router, 0, Axis::Plain(routing.experts)}}, x.axis()};
  Parameter gate_up = {.cols = x.axis()};
  Parameter down = {.cols = width};
  for (int64_t e = 0; e < routing.experts; ++e) {
    const auto name = [&](const std::string& matrix) {
      return "experts." + std::to_string(e) + "." + matrix + ".weight";
    };
    gate_up.sections.push_back({b.Matrix(name(names.gate), kExpert, ffn, hidden), 0, width});
    gate_up.sections.push_back({b.Matrix(name(names.up), kExpert, ffn, hidden), 0, width});
    down.sections.push_back({out.Matrix(name(names.down), kExpert, hidden, ffn), 0, x.axis()});
  }

  const int index = AddRouterMetrics(b, routing);
  std::vector parameters = {b.AddParameter(gate), b.AddParameter(gate_up), b.AddParameter(down)};
  if (routing.biased) parameters.push_back(b.AddParameter(RoutingBias(b, routing, index)));
  const std::vector inputs = {x, b.Input(tokens::kSample), b.Input(tokens::kIndex),
                              b.Input(tokens::kPadding)};
  return b.Apply(NewMoeOp(routing, index), inputs, parameters)[0];
}

}  // namespace lockstep
