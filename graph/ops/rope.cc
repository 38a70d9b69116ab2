#include "graph/ops/rope.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/rope.h"

namespace lockstep {
namespace {

// Inputs: x, positions.
class RopeOp : public TokenwiseOp {
 public:
  explicit RopeOp(const RopeOptions& options) : options_(options) {}

  const char* name() const override { return "rope"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const Axis& axis = s.inputs[0].axis;
    if (options_.frequencies.empty() || End() > axis.width || axis.width > kernels::kMaxHeadDim)
      return BadInput("it takes heads of an even width up to ", kernels::kMaxHeadDim);
    return ValueTypes{s.hidden.With(axis)};
  }
  ShardingRules Rules(const Signature& s) const override { return PointwiseRules(s); }
  bool in_place() const override { return true; }
  Recompute recomputed_from() const override { return Recompute::kSelective; }

  void Forward(Emitter& e) const override { Turn(e, e.Input(0), e.Output(), 1); }
  void InputGradient(Emitter& e) const override {
    Turn(e, e.OutputGradient(), e.InputGradient(0), -1);
  }

 private:
  int End() const { return options_.first + 2 * static_cast<int>(options_.frequencies.size()); }

  void Turn(Emitter& e, const Tensor& x, const Tensor& y, float direction) const {
    const auto width = static_cast<int>(e.InputAxis(0).width);
    kernels::Rope rope = {.x = x,
                          .positions = e.Input(1),
                          .y = y,
                          .head_dim = width,
                          .first = options_.first,
                          .rotary_dim = End() == width ? 0 : End() - options_.first,
                          .interleaved = options_.interleaved,
                          .factor = options_.factor == 1 ? 0 : options_.factor};
    for (int i = 0; const float frequency : options_.frequencies)
      rope.frequencies[i++] = direction * frequency;
    e.Emit(rope);
  }

  RopeOptions options_;
};

}  // namespace

Value Rope(const Builder& b, Value x, const RopeOptions& options) {
  return b.Apply(std::make_shared<RopeOp>(options), {x, b.Input(tokens::kPosition)})[0];
}

}  // namespace lockstep
