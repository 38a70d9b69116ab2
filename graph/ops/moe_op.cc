#include "graph/ops/moe_op.h"

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

void GiveRoom(Lowering& l, int64_t rows, kernels::Experts& k) {
  k.rows = l.Temporary(k.x.dtype, rows, k.x.cols);
  k.halves = l.Temporary(k.x.dtype, rows, 2 * k.down.cols);
  k.hidden = l.Temporary(k.x.dtype, rows, k.down.cols);
}

void AppendFirstWindow(const kernels::Experts& k, const Tensor& saved, Routine& routine) {
  k.Window(0, saved, [&](const auto& kernel) { routine.push_back(Instruction::Of(kernel)); });
}

}  // namespace

Instruction LocalExperts::Sort(Lowering& l, const Tensor& choices, int64_t first_expert,
                               const Tensor& starts, const Tensor& total) {
  const kernels::SortChoices sort = {choices, l.TemporaryLike(choices),
                                     l.Temporary(DType::kI32, choices.size(), 1), starts,
                                     static_cast<int>(first_expert)};
  forward_ = {.slots = sort.slots, .entries = sort.entries, .starts = starts, .total = total};
  return Instruction::Of(sort);
}

Routine LocalExperts::Forward(Lowering& l, const Tensor& x, const Tensor& weights, Size size,
                              const Tensor& y) {
  forward_.x = x;
  forward_.weights = weights;
  forward_.gate_up = l.Weight(MixtureOp::kGateUp);
  forward_.down = l.Weight(MixtureOp::kDown);
  forward_.result = y;
  forward_.expected_rows = size.expected;
  GiveRoom(l, size.saved, forward_);
  Routine routine;
  AppendFirstWindow(forward_, {}, routine);
  if (forward_.total) {
    kernels::Experts overflow = forward_;
    overflow.halves = l.TemporaryLike(forward_.halves);
    routine.push_back(Instruction::Of(overflow));
  }
  return routine;
}

Routine LocalExperts::Backward(Lowering& l, const Tensor& x, const Tensor& dy, const Tensor& dx,
                               const Tensor& dweights) const {
  kernels::Experts k = forward_;
  k.x = x;
  k.dy = dy;
  k.result = dx;
  k.dweights = dweights;
  k.dgate_up = l.WeightGradient(MixtureOp::kGateUp);
  k.ddown = l.WeightGradient(MixtureOp::kDown);
  GiveRoom(l, forward_.rows.rows, k);
  Routine routine = {Instruction::Of(kernels::Zero{dweights})};
  AppendFirstWindow(k, forward_.halves, routine);
  if (k.total) routine.push_back(Instruction::Of(k));
  return routine;
}

void MixtureOp::Forward(Lowering& l) const {
  auto& router = l.Memo<Router>();
  router.Forward(l, routing_, index_);
  ExpertsForward(l, router);
}

void MixtureOp::InputGradient(Lowering& l) const {
  auto& router = l.Memo<Router>();
  const Tensor dweights = l.TemporaryLike(router.weights());
  ExpertsBackward(l, dweights);
  router.InputGradient(l, dweights);
}

void MixtureOp::WeightGradient(Lowering& l) const { l.Memo<Router>().WeightGradient(l); }

void MixtureOp::ExpertsForward(Lowering& l, const Router& router) const {
  auto& experts = l.Memo<LocalExperts>();
  const int64_t rows = router.choices().size();
  l.Emit(
      experts.Sort(l, router.choices(), 0, l.Temporary(DType::kI32, routing_.experts + 1, 1), {}));
  for (const Instruction& i :
       experts.Forward(l, l.Input(kX), router.weights(), {rows, rows}, l.Output()))
    l.Emit(i);
}

void MixtureOp::ExpertsBackward(Lowering& l, const Tensor& dweights) const {
  for (const Instruction& i : l.Memo<LocalExperts>().Backward(l, l.Input(kX), l.OutputGradient(),
                                                              l.InputGradient(kX), dweights))
    l.Emit(i);
}

}  // namespace lockstep
