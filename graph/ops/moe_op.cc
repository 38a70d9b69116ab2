#include "graph/ops/moe_op.h"

#include <algorithm>
#include <iterator>

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// The overflow is rare, so its windows are shorter than the saved one.
constexpr int64_t kOverflowWindows = 4;

// `multiplies_inputs` is whether `k` runs the first GEMM, as the overflow does going backward too.
void GiveRoom(Emitter& e, LocalExperts::Size size, bool multiplies_inputs, kernels::Experts& k) {
  using enum kernels::BlockShape;
  const double fill =
      std::min(static_cast<double>(size.expected) / static_cast<double>(size.saved), 1.0);
  const auto make = [&](DType dtype, int64_t rows, int64_t cols) {
    return e.PartlyFilled(e.Temporary(dtype, rows, cols), fill);
  };
  const auto wide = [&](int64_t cols) { return make(k.result.dtype, size.saved, cols); };
  const auto blocks = [&](int64_t cols) { return kernels::RoomForRows(size.saved, cols, make); };
  const auto transposed = [&](int64_t cols, kernels::BlockShape shape) {
    return kernels::RoomForTranspose(k.groups(), cols, shape, make);
  };
  const int64_t width = k.result.cols;
  const int64_t ffn = k.down.values.cols;
  const int64_t halves = (k.gated() ? 2 : 1) * ffn;
  k.results = wide(width);
  k.halves = {wide(halves)};
  k.hidden = {wide(ffn)};
  if (!k.fp8()) {
    k.rows = {k.dy || size.with_inputs ? wide(width) : Tensor(k.results)};
    if (k.dy) k.drows = {wide(width)};
    return;
  }
  k.rows = {};
  if (multiplies_inputs) k.rows.blocks = blocks(width);
  if (k.dy || size.with_inputs) k.rows.transposed = transposed(width, k128x128);
  if (k.dy) {
    k.drows = {{}, blocks(width), transposed(width, k1x128)};
    k.halves = {k.halves.wide, blocks(halves), transposed(halves, k1x128)};
    k.hidden.transposed = transposed(ffn, k128x128);
  } else {
    k.hidden.blocks = blocks(ffn);
  }
}

// The kernel for the rows after those of `k`, if there can be any.
Routine OverflowOf(Emitter& e, kernels::Experts k) {
  if (!k.total) return {};
  k.first = k.results.rows;
  const int64_t rows = CeilDiv(k.first, kOverflowWindows);
  GiveRoom(e, {rows, rows}, /*multiplies_inputs=*/true, k);
  return {Instruction::Of(k)};
}

auto AppendingTo(Routine& routine) {
  return [&routine](const auto& kernel) { routine.push_back(Instruction::Of(kernel)); };
}

// The chosen experts' down biases, by their weights, are one small GEMM where the tokens are.
void AddDownBiases(Emitter& e, const Router& router) {
  const Tensor biases = e.Weight(moe::kDownBias);
  const Tensor dense = e.Memo<Tensor>() = e.Temporary(biases.dtype, e.Output().rows, biases.rows);
  e.Emit(kernels::ScatterWeights{router.choices(), router.weights(), dense});
  e.Emit(kernels::Matmul{.a = dense, .b = biases, .c = e.Output(), .accumulate = true});
}

void DownBiasesBackward(Emitter& e, const Router& router, const Tensor& dweights) {
  const Tensor dy = e.OutputGradient();
  const Tensor dense = e.Memo<Tensor>();
  const Tensor ddense = e.Temporary(DType::kF32, dense.rows, dense.cols);
  e.Emit(kernels::Matmul{.a = dy, .b = e.Weight(moe::kDownBias), .c = ddense, .transpose_b = true});
  e.Emit(kernels::GatherWeightGradients{router.choices(), ddense, dweights});
  e.Emit(kernels::Matmul{.a = dense,
                         .b = dy,
                         .c = e.WeightGradient(moe::kDownBias),
                         .transpose_a = true,
                         .accumulate = true});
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
    const LocalExperts::Gradients gradients = e.Memo<LocalExperts>().Backward(
        e, e.Input(moe::kX), e.OutputGradient(), e.InputGradient(moe::kX), dweights);
    for (const Instruction& i : gradients.inputs) e.Emit(i);
    for (const Instruction& i : gradients.weights) e.Emit(i);
  }
};

class MoeOp : public Op, Routed {
 public:
  MoeOp(const RoutingOptions& routing, const kernels::ClampedSwiGlu& curve, int index)
      : routing_(routing), curve_(curve), index_(index) {}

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
    const auto op = std::make_shared<MoeOp>(*this);
    op->dispatcher_ = std::move(dispatcher);
    return op;
  }

  void Forward(Emitter& e) const override {
    auto& router = e.Memo<Router>();
    router.Forward(e, routing_, index_);
    e.Memo<kernels::ClampedSwiGlu>() = curve_;
    dispatcher_->Forward(e, router);
    if (moe::HasBiases(e)) AddDownBiases(e, router);
  }
  void InputGradient(Emitter& e) const override {
    auto& router = e.Memo<Router>();
    const Tensor dweights = e.TemporaryLike(router.weights());
    dispatcher_->Backward(e, dweights);
    if (moe::HasBiases(e)) DownBiasesBackward(e, router, dweights);
    router.InputGradient(e, dweights);
  }
  void WeightGradient(Emitter& e) const override { e.Memo<Router>().WeightGradient(e); }
  void MetricsAlone(Emitter& e) const override { e.Memo<Router>().MetricsAlone(e); }

 private:
  RoutingOptions routing_;
  kernels::ClampedSwiGlu curve_;
  int index_;
  std::shared_ptr<const TokenDispatcher> dispatcher_ = std::make_shared<AllExpertsHere>();
};

// The cast that gives FP8 weights their transposes.
Instruction Transpose(Emitter& e, int64_t experts, kernels::ExpertWeights& weights) {
  const kernels::CastBlocks cast = kernels::TransposeOfWeights(
      {weights.values, weights.amax}, experts, [&](DType dtype, int64_t rows, int64_t cols) {
        return e.Temporary(dtype, rows, cols, Role::kGathered);
      });
  weights.transposed = cast.transposed;
  return Instruction::Of(cast);
}

// Drops a pass's CollectRows, and has what that would read written to `results`.
Routine Uncollected(Routine pass, const Tensor& results) {
  const auto collect = std::ranges::find_if(
      pass, [](const Instruction& i) { return i.kernel->Is<kernels::CollectRows>(); });
  const int buffer = collect->As<kernels::CollectRows>()->from.buffer;
  pass.erase(collect);
  for (Instruction& instruction : pass) {
    for (Operand& operand : instruction.operands) {
      if (operand.tensor.buffer != buffer) continue;
      operand.tensor.buffer = results.buffer;
      operand.tensor.offset += results.offset;
    }
  }
  return pass;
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
  forward_.gate_up = {e.Weight(moe::kGateUp), e.Amax(moe::kGateUp)};
  forward_.down = {e.Weight(moe::kDown), e.Amax(moe::kDown)};
  forward_.bias = e.Weight(moe::kGateUpBias);
  forward_.curve = e.Memo<kernels::ClampedSwiGlu>();
  forward_.result = y;
  forward_.expected_rows = size.expected;
  GiveRoom(e, size_ = size, /*multiplies_inputs=*/true, forward_);
  Routine routine;
  forward_.SpreadInputs(AppendingTo(routine));
  forward_.Forward(AppendingTo(routine));
  std::ranges::move(OverflowOf(e, forward_), std::back_inserter(routine));
  return routine;
}

LocalExperts::Gradients LocalExperts::Backward(Emitter& e, const Tensor& x, const Tensor& dy,
                                               const Tensor& dx, const Tensor& dweights) const {
  kernels::Experts k = forward_;
  k.x = x;
  k.dy = dy;
  k.result = dx;
  k.dweights = dweights;
  k.dgate_up = e.WeightGradient(moe::kGateUp);
  k.ddown = e.WeightGradient(moe::kDown);
  k.dbias = e.WeightGradient(moe::kGateUpBias);
  GiveRoom(e, size_, /*multiplies_inputs=*/false, k);
  if (size_.with_inputs) k.rows = forward_.rows;
  Gradients gradients = {{Instruction::Of(kernels::Zero{dweights})}};
  if (k.fp8()) {
    for (kernels::ExpertWeights* weights : {&k.down, &k.gate_up})
      gradients.inputs.push_back(Transpose(e, k.groups().count, *weights));
  }
  gradients.overflow = OverflowOf(e, k);
  k.InputGradient(forward_.halves.wide, AppendingTo(gradients.inputs));
  if (!size_.with_inputs) k.SpreadInputs(AppendingTo(gradients.inputs));
  k.WeightGradient(AppendingTo(gradients.weights));
  for (Instruction& i : gradients.weights) i.origin.phase = Phase::kWeightGradient;
  return gradients;
}

Routine LocalExperts::ForwardSorted(Emitter& e, const Tensor& x, const Tensor& weights,
                                    int64_t expected, const Tensor& results) {
  return Uncollected(Forward(e, x, weights, {expected, results.rows}, results), results);
}

Routine LocalExperts::BackwardSorted(Emitter& e, const Tensor& x, const Tensor& dy,
                                     const Tensor& results, const Tensor& dweights) {
  Routine pass = Forward(e, x, Tensor(forward_.weights), size_, results);
  while (!pass.back().Writes(forward_.halves.wide)) pass.pop_back();
  Gradients gradients = Backward(e, x, dy, results, dweights);
  std::ranges::move(Uncollected(std::move(gradients.inputs), results), std::back_inserter(pass));
  // A deferred gradient would keep rows that are sized for the worst routing.
  for (Instruction& i : gradients.weights) pass.emplace_back(std::move(i)).origin = {};
  return pass;
}

std::shared_ptr<const Op> NewMoeOp(const RoutingOptions& routing,
                                   std::optional<kernels::ClampedSwiGlu> clamped, int index) {
  return std::make_shared<MoeOp>(routing, clamped.value_or(kernels::ClampedSwiGlu()), index);
}

}  // namespace lockstep
