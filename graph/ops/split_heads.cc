#include "graph/ops/split_heads.h"

#include <utility>

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/copy_heads.h"

namespace lockstep {
namespace {

class SplitHeadsOp : public TokenwiseOp {
 public:
  explicit SplitHeadsOp(std::vector<HeadPart> parts) : parts_(std::move(parts)) {}

  const char* name() const override { return "split_heads"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const Axis& fused = s.inputs[0].axis;
    ValueTypes outputs;
    int64_t all = 0;
    for (const auto& [heads, width] : parts_) {
      all += heads * width;
      outputs.push_back(s.hidden.With(
          {fused.kind, fused.count * heads, width, fused.total * heads, fused.first * heads}));
    }
    if (fused.kind != Axis::kHeads || all != fused.width)
      return BadInput("it takes heads that are as wide as their parts");
    return outputs;
  }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }

  void Forward(Emitter& e) const override { CopyParts(e, e.Input(0), e.Output(), /*splits=*/true); }
  void InputGradient(Emitter& e) const override {
    CopyParts(e, e.InputGradient(0), e.OutputGradient(), /*splits=*/false);
  }

 private:
  void CopyParts(Emitter& e, const Tensor& fused, const Tensor& side_by_side, bool splits) const {
    const auto count = static_cast<int>(e.InputAxis(0).count);
    for (int64_t first = 0; const auto& [heads, width] : parts_) {
      const Tensor part = side_by_side.Cols(count * first, count * heads * width);
      e.Emit(kernels::CopyHeads{splits ? fused : part, splits ? part : fused, count,
                                static_cast<int>(first)});
      first += heads * width;
    }
  }

  std::vector<HeadPart> parts_;
};

}  // namespace

std::vector<Value> SplitHeads(const Builder& b, Value fused, const std::vector<HeadPart>& parts) {
  return b.Apply(std::make_shared<SplitHeadsOp>(parts), {fused});
}

}  // namespace lockstep
