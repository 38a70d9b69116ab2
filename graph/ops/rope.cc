#include "graph/ops/rope.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/rope.h"

namespace lockstep {
namespace {

// Inputs: x, positions.
class RopeOp : public Op {
 public:
  explicit RopeOp(std::vector<float> frequencies) : frequencies_(std::move(frequencies)) {}

  const char* name() const override { return "rope"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const Axis& axis = s.inputs[0].axis;
    if (!axis.has_heads() || axis.width != 2 * std::ssize(frequencies_) ||
        axis.width > kernels::kMaxHeadDim)
      return BadInput("it takes heads of an even width up to ", kernels::kMaxHeadDim);
    return ValueTypes{s.hidden.With(axis)};
  }
  Reach reach() const override { return Reach::OwnToken(); }
  ShardingRules Rules(const Signature& s) const override { return PointwiseRules(s); }

  void Forward(Emitter& e) const override { Turn(e, e.Input(0), e.Output(), 1); }
  void InputGradient(Emitter& e) const override {
    Turn(e, e.OutputGradient(), e.InputGradient(0), -1);
  }
  bool in_place() const override { return true; }
  Recompute recomputed_from() const override { return Recompute::kSelective; }

 private:
  void Turn(Emitter& e, const Tensor& x, const Tensor& y, float direction) const {
    const auto pairs = static_cast<int>(frequencies_.size());
    kernels::Rope rope{.x = x, .positions = e.Input(1), .y = y, .head_dim = 2 * pairs};
    for (int i = 0; i < pairs; ++i) rope.frequencies[i] = direction * frequencies_[i];
    e.Emit(rope);
  }

  std::vector<float> frequencies_;
};

}  // namespace

Value Rope(const Builder& b, Value x, const std::vector<float>& frequencies) {
  return b.Apply(std::make_shared<RopeOp>(frequencies), {x, b.Input(tokens::kPosition)})[0];
}

}  // namespace lockstep
