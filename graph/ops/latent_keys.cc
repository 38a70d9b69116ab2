#include "graph/ops/latent_keys.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/latent_keys.h"

namespace lockstep {
namespace {

// Inputs: kv, rotary. Outputs: k, v.
class LatentKeysOp : public TokenwiseOp {
 public:
  explicit LatentKeysOp(int64_t value_dim) : value_dim_(value_dim) {}

  const char* name() const override { return "latent_keys"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    Axis keys = s.inputs[0].axis;
    Axis values = keys;
    if (keys.kind != Axis::kHeads || keys.width <= value_dim_ || s.inputs[1].axis.tensor_parallel())
      return BadInput("it takes heads that are wider than their values, and one rotary key");
    keys.width += s.inputs[1].axis.size() - value_dim_;
    values.width = value_dim_;
    return ValueTypes{s.hidden.With(keys), s.hidden.With(values)};
  }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }

  void Forward(Emitter& e) const override {
    const auto [k, v] = Split(e, e.Output());
    e.Emit(kernels::LatentKeys{e.Input(0), e.Input(1), k, v, Sizes(e)});
  }
  void InputGradient(Emitter& e) const override {
    const auto [dk, dv] = Split(e, e.OutputGradient());
    e.Emit(kernels::LatentKeysBackward{dk, dv, e.InputGradient(0), e.InputGradient(1), Sizes(e)});
  }

 private:
  kernels::LatentHeads Sizes(const Emitter& e) const {
    return {static_cast<int>(e.InputAxis(0).count),
            static_cast<int>(e.InputAxis(0).width - value_dim_), static_cast<int>(e.Input(1).cols),
            static_cast<int>(value_dim_)};
  }
  std::pair<Tensor, Tensor> Split(const Emitter& e, const Tensor& both) const {
    const int64_t values = e.InputAxis(0).count * value_dim_;
    return {both.Cols(0, both.cols - values), both.Cols(both.cols - values, values)};
  }

  int64_t value_dim_;
};

}  // namespace

std::pair<Value, Value> LatentKeys(const Builder& b, Value kv, Value rotary, int64_t value_dim) {
  const std::vector<Value> both = b.Apply(std::make_shared<LatentKeysOp>(value_dim), {kv, rotary});
  return {both[0], both[1]};
}

}  // namespace lockstep
