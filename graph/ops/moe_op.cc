#include "graph/ops/moe_op.h"

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

void GiveRoom(Emitter& e, int64_t rows, kernels::Experts& k) {
  k.rows = e.Temporary(k.x.dtype, rows, k.x.cols);
  k.halves = e.Temporary(k.x.dtype, rows, 2 * k.down.cols);
  k.hidden = e.Temporary(k.x.dtype, rows, k.down.cols);
}

void AppendFirstWindow(const kernels::Experts& k, const Tensor& saved, Routine& routine) {
  k.Window(0, saved, [&](const auto& kernel) { routine.push_back(Instruction::Of(kernel)); });
}

class AllExpertsHere : public TokenDispatcher {
 public:
  void Forward(Emitter& e, const Router& router) const override {
    auto& experts = e.Memo<LocalExperts>();
    const int64_t rows = router.choices().size();
    const Tensor starts = e.Temporary(DType::kI32, e.Weight(moe::kGate).rows + 1, 1);
    e.Emit(experts.Sort(e, router.choices(), 0, starts, {}));
    for (const Instruction& i :
         experts.Forward(e, e.Input(moe::kX), router.weights(), {rows, rows}, e.Output()))
      e.Emit(i);
  }

  void Backward(Emitter& e, const Tensor& dweights) const override {
    for (const Instruction& i : e.Memo<LocalExperts>().Backward(
             e, e.Input(moe::kX), e.OutputGradient(), e.InputGradient(moe::kX), dweights))
      e.Emit(i);
  }
};

class MoeOp : public Op, Routed {
 public:
  MoeOp(const RoutingOptions& routing, int index, std::shared_ptr<const TokenDispatcher> dispatcher)
      : routing_(routing), index_(index), dispatcher_(std::move(dispatcher)) {}

  const char* name() const override { return "moe"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs[moe::kX].axis.kind != Axis::kPlain) return BadInput("it takes the hidden width");
    return ValueTypes{s.hidden.With(s.inputs[moe::kX].axis)};
  }
  // What the router needs of a whole sequence, it sums over the ranks itself.
  Reach reach() const override { return Reach::OwnToken(); }
  // Experts should see each token only once, even where the tensor ranks hold the same ones.
  ShardingRules Rules(const Signature& s) const override {
    return {Uniformly(s, Placement::kByToken)};
  }

  const Routed* routed() const override { return this; }
  const RoutingOptions& routing() const override { return routing_; }
  std::shared_ptr<const Op> With(std::shared_ptr<const TokenDispatcher> dispatcher) const override {
    return std::make_shared<MoeOp>(routing_, index_, std::move(dispatcher));
  }

  void Forward(Emitter& e) const override {
    auto& router = e.Memo<Router>();
    router.Forward(e, routing_, index_);
    dispatcher_->Forward(e, router);
  }
  void InputGradient(Emitter& e) const override {
    auto& router = e.Memo<Router>();
    const Tensor dweights = e.TemporaryLike(router.weights());
    dispatcher_->Backward(e, dweights);
    router.InputGradient(e, dweights);
  }
  void WeightGradient(Emitter& e) const override { e.Memo<Router>().WeightGradient(e); }

 private:
  RoutingOptions routing_;
  int index_;
  std::shared_ptr<const TokenDispatcher> dispatcher_;
};

}  // namespace

Instruction LocalExperts::Sort(Emitter& e, const Tensor& choices, int64_t first_expert,
                               const Tensor& starts, const Tensor& total) {
  const kernels::SortChoices sort = {choices, e.TemporaryLike(choices),
                                     e.Temporary(DType::kI32, choices.size(), 1), starts,
                                     static_cast<int>(first_expert)};
  forward_ = {.slots = sort.slots, .entries = sort.entries, .starts = starts, .total = total};
  return Instruction::Of(sort);
}

Routine LocalExperts::Forward(Emitter& e, const Tensor& x, const Tensor& weights, Size size,
                              const Tensor& y) {
  forward_.x = x;
  forward_.weights = weights;
  forward_.gate_up = e.Weight(moe::kGateUp);
  forward_.down = e.Weight(moe::kDown);
  forward_.result = y;
  forward_.expected_rows = size.expected;
  GiveRoom(e, size.saved, forward_);
  Routine routine;
  AppendFirstWindow(forward_, {}, routine);
  if (forward_.total) {
    kernels::Experts overflow = forward_;
    overflow.halves = e.TemporaryLike(forward_.halves);
    routine.push_back(Instruction::Of(overflow));
  }
  return routine;
}

Routine LocalExperts::Backward(Emitter& e, const Tensor& x, const Tensor& dy, const Tensor& dx,
                               const Tensor& dweights) const {
  kernels::Experts k = forward_;
  k.x = x;
  k.dy = dy;
  k.result = dx;
  k.dweights = dweights;
  k.dgate_up = e.WeightGradient(moe::kGateUp);
  k.ddown = e.WeightGradient(moe::kDown);
  GiveRoom(e, forward_.rows.rows, k);
  Routine routine = {Instruction::Of(kernels::Zero{dweights})};
  AppendFirstWindow(k, forward_.halves, routine);
  if (k.total) routine.push_back(Instruction::Of(k));
  return routine;
}

std::shared_ptr<const Op> NewMoeOp(const RoutingOptions& routing, int index) {
  return std::make_shared<MoeOp>(routing, index, std::make_shared<AllExpertsHere>());
}

}  // namespace lockstep
