#include "parallel/tensor/redistribute.h"

#include "graph/emitter.h"
#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// Going forward, a broadcast value is simply replicated.
Placement OfValue(Placement p) { return p == Placement::kBroadcast ? Placement::kReplicated : p; }

// Broadcasting and summing are each other's gradients: Megatron's f and g.
Placement OfGradient(Placement p) {
  if (p == Placement::kBroadcast) return Placement::kPartial;
  return p == Placement::kPartial ? Placement::kReplicated : p;
}

class RedistributeOp : public TokenwiseOp {
 public:
  RedistributeOp(Placement from, const ValueType& to, int64_t pieces)
      : from_(from), to_(to), pieces_(pieces) {}

  const char* name() const override { return "redistribute"; }
  StatusOr<ValueTypes> Outputs(const Signature& /*s*/) const override { return ValueTypes{to_}; }
  ShardingRules Rules(const Signature& /*s*/) const override { return {{{from_}, to_.placement}}; }

  bool in_place() const override {
    return from_ == Placement::kPartial && to_.placement == Placement::kReplicated;
  }
  // To save what was gathered would undo sequence parallelism's saving.
  Recompute recomputed_from() const override {
    return to_.placement == Placement::kBroadcast ? Recompute::kNone : Recompute::kFull;
  }

  void Forward(Emitter& e) const override {
    e.SetOutput(
        Move(e, OfValue(from_), OfValue(to_.placement), e.Input(0), [&] { return e.Output(); }));
  }
  void InputGradient(Emitter& e) const override {
    e.PassGradient(0, Move(e, OfGradient(to_.placement), OfGradient(from_), e.OutputGradient(),
                           [&] { return e.InputGradient(0); }));
  }

 private:
  // Returns x in its new placement: a view of it, or what `room` gives.
  template <class Room>
  Tensor Move(Emitter& e, Placement from, Placement to, const Tensor& x, const Room& room) const {
    if (from == to) return x;
    const Membership& ranks = e.options().groups[Group::kTensor];
    if (from == Placement::kReplicated && pieces_ == 1) return x.Part(ranks.index, ranks.size);
    // Some columns of a fused linear's output, or of its gradient, go through dense copies.
    const Tensor y = room();
    const Tensor dense_x = x.dense() ? x : e.TemporaryLike(x);
    const Tensor dense_y = y.dense() ? y : e.TemporaryLike(y);
    if (dense_x != x) e.Emit(kernels::Copy{x, dense_x});
    MoveDense(e, from, to, dense_x, dense_y);
    if (dense_y != y) e.Emit(kernels::Copy{dense_y, y});
    return y;
  }

  void MoveDense(Emitter& e, Placement from, Placement to, const Tensor& x, const Tensor& y) const {
    if (from == Placement::kReplicated) {
      const Membership& ranks = e.options().groups[Group::kTensor];
      const int64_t own = y.size() / pieces_;
      return e.Emit(
          kernels::Copy{x.Reshaped(pieces_, own * ranks.size).Cols(own * ranks.index, own),
                        y.Reshaped(pieces_, own)});
    }
    Collective collective = Collective::kAllGather;
    if (from == Placement::kPartial)
      collective = to == Placement::kByToken ? Collective::kReduceScatter : Collective::kAllReduce;
    for (int64_t i = 0; i < pieces_; ++i)
      e.Emit(Instruction::Of(collective, Group::kTensor, x.Part(i, pieces_), y.Part(i, pieces_)));
  }

  Placement from_;
  ValueType to_;
  int64_t pieces_;
};

}  // namespace

std::shared_ptr<const Op> NewRedistributeOp(Placement from, const ValueType& to, int64_t pieces) {
  return std::make_shared<RedistributeOp>(from, to, pieces);
}

}  // namespace lockstep
