#include "model/feed_forward/mlp.h"

#include <array>

#include "graph/ops/linear.h"
#include "graph/ops/pointwise.h"

namespace lockstep {

Value MlpSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  const LinearOptions options = {bias, model.transposed};
  const Axis ffn = Axis::Ffn(width);
  Value hidden;
  if (activation == kSwiGlu || activation == kGeGlu) {
    const auto halves = Linear(b, x, {{names.gate, ffn}, {names.up, ffn}}, options);
    hidden = (activation == kSwiGlu ? SwiGlu : GeGlu)(b, halves[0], halves[1]);
  } else {
    hidden =
        (activation == kGelu ? Gelu : SquaredRelu)(b, Linear(b.Scope(names.up), x, ffn, options));
  }
  return Linear(model.ToResidual(b.Scope(names.down)), hidden, x.axis(), options);
}

Status MlpSpec::Override(const ModelSettings& s, int64_t /*hidden_before*/,
                         const ModelSpec& /*model*/) {
  if (s.ffn > 0) width = s.ffn;
  return OkStatus();
}

void MlpSpec::Describe(const ModelSpec& /*model*/, Traits& traits) const {
  traits.Add("model.ffn", width);
  traits.Add("hidden_act", std::array{"SwiGLU", "GeGLU", "GELU", "ReLU²"}[activation]);
  traits.Add("mlp_bias", bias);
}

}  // namespace lockstep
