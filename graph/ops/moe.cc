#include "graph/ops/moe.h"

#include "graph/ops/moe_op.h"

namespace lockstep {

Value Moe(const Builder& b, const Builder& out, Value x, int64_t ffn, const RoutingConfig& routing,
          const ExpertNames& names) {
  const int64_t hidden = x.axis().size();
  const Axis experts = Axis::Plain(routing.experts);
  const Axis width = Axis::ExpertFfn(ffn);
  const Parameter gate = {{{b.Matrix("gate.weight", routing.experts, hidden), 0, experts}},
                          x.axis()};
  Parameter gate_up = {.cols = x.axis(), .kind = Parameter::kExperts};
  Parameter down = {.cols = width, .kind = Parameter::kExperts};
  for (int64_t e = 0; e < routing.experts; ++e) {
    const auto name = [&](const std::string& matrix) {
      return "experts." + std::to_string(e) + "." + matrix + ".weight";
    };
    gate_up.sections.push_back({b.Matrix(name(names.gate), ffn, hidden), 0, width});
    gate_up.sections.push_back({b.Matrix(name(names.up), ffn, hidden), 0, width});
    down.sections.push_back({out.Matrix(name(names.down), hidden, ffn), 0, x.axis()});
  }

  const int index = b.graph().routers++;
  b.graph().experts = routing.experts;
  std::vector parameters = {b.AddParameter(gate), b.AddParameter(gate_up), b.AddParameter(down)};
  if (routing.biased) {
    parameters.push_back(
        b.AddParameter({.sections = {{b.Vector(kRouterBiasName, routing.experts, 0), 0, experts}},
                        .cols = Axis::Plain(1),
                        .kind = Parameter::kRouterBias,
                        .router = index}));
  }
  const std::vector inputs = {x, b.Tokens(TokenField::kSample), b.Tokens(TokenField::kIndex),
                              b.Tokens(TokenField::kPadding)};
  return b.Apply(std::make_shared<MoeOp>(routing, index), inputs, parameters, {x.axis()})[0];
}

}  // namespace lockstep
