#include "graph/ops/router.h"

#include <algorithm>

#include "graph/ops/linear.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"
#include "kernels/tally.h"

namespace lockstep {

namespace {

kernels::RouteRule RuleOf(const RoutingOptions& r) {
  return {r.sigmoid, r.normalize, r.scale == 1 ? 0 : static_cast<float>(r.scale)};
}

}  // namespace

void Router::Forward(Emitter& e, const RoutingOptions& config, int index) {
  config_ = config;
  index_ = index;
  const Tensor x = e.Input(moe::RoutersInput(e));
  logits_ = e.Temporary(DType::kF32, x.rows, config.experts);
  choices_ = kept_ = e.Temporary(DType::kI32, x.rows, config.top_k);
  weights_ = e.Temporary(DType::kF32, x.rows, config.top_k);
  kernels::Matmul scores = {.a = x, .b = e.Weight(moe::kGate), .c = logits_, .transpose_b = true};
  if (moe::HasBiases(e)) {  // a GEMM's bias has the type of its result
    scores.bias = e.Temporary(DType::kF32, config.experts, 1);
    e.Emit(kernels::Copy{e.Weight(moe::kGateBias), scores.bias});
  }
  e.Emit(scores);
  const int routing_bias = (moe::HasBiases(e) ? moe::kDownBias : moe::kDown) + 1;
  kernels::Route route = {logits_, e.Weight(routing_bias), choices_, weights_, RuleOf(config)};
  if (config.top_groups < config.groups)
    route.groups = {static_cast<int>(config.groups), static_cast<int>(config.top_groups)};
  if (e.options().fixed_routing) {
    route.samples = e.Input(moe::kSamples);
    route.positions = e.Input(moe::kPositions);
    route.key = e.RandomKey();
  }
  e.Emit(route);
  const bool drops = config.capacity_factor > 0;
  if (e.options().training && (drops || config.balance_weight > 0)) TallySequences(e, drops);
}

void Router::TallySequences(Emitter& e, bool drops) {
  const Tensor samples = e.Input(moe::kSamples);
  const Tensor positions = e.Input(moe::kPositions);
  const Tensor padding = e.Input(moe::kPadding);
  const Tensor queues = e.Temporary(DType::kI32, e.sequences(), config_.top_k * e.seq_len());
  e.Emit(kernels::Zero{queues});
  e.Emit(kernels::QueueChoices{choices_, samples, positions, queues, padding});
  e.AllReduceOverTokens(queues);

  counts_ = e.Temporary(DType::kI32, e.sequences(), config_.experts);
  const Tensor limits = e.TemporaryLike(counts_);
  e.Emit(kernels::TallyQueues{queues, counts_, limits, config_.capacity_factor});
  if (!drops) return;
  kept_ = e.TemporaryLike(choices_);
  e.Emit(kernels::DropChoices{choices_, samples, positions, limits, kept_, e.seq_len(), padding});
}

void Router::InputGradient(Emitter& e, const Tensor& dweights) {
  const StepIo& io = e.io();
  const Tensor padding = e.Input(moe::kPadding);
  const Tensor dx = e.InputGradient(moe::RoutersInput(e));
  const Tensor balance_losses = e.Temporary(DType::kF32, dx.rows, 1);
  const Tensor z_losses = e.TemporaryLike(balance_losses);
  dlogits_ = e.Temporary(dx.dtype, dx.rows, config_.experts);
  const int routers = std::ranges::find(io.metrics, kDroppedMetric, &Metric::name)->sources;
  const auto each = [&](double weight) { return static_cast<float>(weight / routers); };
  e.Emit(kernels::RouteBackward{.logits = logits_,
                                .choices = choices_,
                                .dweights = dweights,
                                .counts = counts_,
                                .samples = e.Input(moe::kSamples),
                                .scale = io.scale(tokens::kNotPadding),
                                .dlogits = dlogits_,
                                .balance_losses = balance_losses,
                                .z_losses = z_losses,
                                .rule = RuleOf(config_),
                                .balance_weight = each(config_.balance_weight),
                                .z_weight = each(config_.z_weight),
                                .padding = padding});
  e.Emit(kernels::Matmul{.a = dlogits_,
                         .b = e.Weight(moe::kGate),
                         .c = dx,
                         .accumulate = moe::RoutersInput(e) == moe::kX});

  e.Emit(kernels::CountChoices{choices_, io.metric(LoadsMetric(index_)), 0, padding});
  if (kept_ != choices_)
    e.Emit(kernels::CountChoices{kept_, io.metric(kDroppedMetric), kernels::kNowhere, padding});
  if (config_.balance_weight > 0)
    e.Emit(kernels::Sum{balance_losses, io.metric(kBalanceLossMetric)});
  if (config_.z_weight > 0) e.Emit(kernels::Sum{z_losses, io.metric(kRouterZLossMetric)});
}

void Router::WeightGradient(Emitter& e) const {
  AddWeightGradient(e, moe::kGate, dlogits_, e.Input(moe::RoutersInput(e)));
  if (moe::HasBiases(e)) e.Emit(kernels::ColumnSum{dlogits_, e.WeightGradient(moe::kGateBias)});
}

// The kernel that finds the router's gradient also finds its losses.
void Router::MetricsAlone(Emitter& e) {
  const Tensor dweights = e.TemporaryLike(weights_);
  e.Emit(kernels::Zero{dweights});
  InputGradient(e, dweights);
}

}  // namespace lockstep
