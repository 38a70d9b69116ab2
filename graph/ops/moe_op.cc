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
  forward_.gate_up = e.Weight(MoeOp::kGateUp);
  forward_.down = e.Weight(MoeOp::kDown);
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
  k.dgate_up = e.WeightGradient(MoeOp::kGateUp);
  k.ddown = e.WeightGradient(MoeOp::kDown);
  GiveRoom(e, forward_.rows.rows, k);
  Routine routine = {Instruction::Of(kernels::Zero{dweights})};
  AppendFirstWindow(k, forward_.halves, routine);
  if (k.total) routine.push_back(Instruction::Of(k));
  return routine;
}

void MoeOp::Forward(Emitter& e) const {
  auto& router = e.Memo<Router>();
  router.Forward(e, routing_, index_);
  ExpertsForward(e, router);
}

void MoeOp::InputGradient(Emitter& e) const {
  auto& router = e.Memo<Router>();
  const Tensor dweights = e.TemporaryLike(router.weights());
  ExpertsBackward(e, dweights);
  router.InputGradient(e, dweights);
}

void MoeOp::WeightGradient(Emitter& e) const { e.Memo<Router>().WeightGradient(e); }

void MoeOp::ExpertsForward(Emitter& e, const Router& router) const {
  auto& experts = e.Memo<LocalExperts>();
  const int64_t rows = router.choices().size();
  e.Emit(
      experts.Sort(e, router.choices(), 0, e.Temporary(DType::kI32, routing_.experts + 1, 1), {}));
  for (const Instruction& i :
       experts.Forward(e, e.Input(kX), router.weights(), {rows, rows}, e.Output()))
    e.Emit(i);
}

void MoeOp::ExpertsBackward(Emitter& e, const Tensor& dweights) const {
  for (const Instruction& i : e.Memo<LocalExperts>().Backward(e, e.Input(kX), e.OutputGradient(),
                                                              e.InputGradient(kX), dweights))
    e.Emit(i);
}

}  // namespace lockstep
