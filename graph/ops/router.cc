#include "graph/ops/router.h"

#include "graph/ops/moe_op.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"
#include "kernels/tally.h"

namespace lockstep {
namespace {

int64_t WholeLength(const Lowering& l) {
  return l.seq_len() * l.options().groups[Group::kContext].size;
}

}  // namespace

void Router::Forward(Lowering& l, const RoutingConfig& config, int index) {
  config_ = config;
  index_ = index;
  const Tensor x = l.Input(MixtureOp::kX);
  logits_ = l.Temporary(DType::kF32, x.rows, config.experts);
  choices_ = kept_ = l.Temporary(DType::kI32, x.rows, config.top_k);
  weights_ = l.Temporary(DType::kF32, x.rows, config.top_k);
  l.Emit(
      kernels::Matmul{.a = x, .b = l.Weight(MixtureOp::kGate), .c = logits_, .transpose_b = true});
  kernels::Route route = {
      logits_, l.Weight(MixtureOp::kBias), choices_, weights_, {config.sigmoid, config.normalize}};
  if (l.options().fixed_routing) {
    route.samples = l.Input(MixtureOp::kSamples);
    route.positions = l.Input(MixtureOp::kPositions);
    route.key = l.RandomKey();
  }
  l.Emit(route);
  const bool drops = config.capacity_factor > 0;
  if (l.options().training && (drops || config.balance_weight > 0)) TallySequences(l, drops);
}

void Router::TallySequences(Lowering& l, bool drops) {
  const Tensor samples = l.Input(MixtureOp::kSamples);
  const Tensor positions = l.Input(MixtureOp::kPositions);
  const Tensor padding = l.Input(MixtureOp::kPadding);
  const Tensor queues = l.Temporary(DType::kI32, l.sequences(), config_.top_k * WholeLength(l));
  l.Emit(kernels::Zero{queues});
  l.Emit(kernels::QueueChoices{choices_, samples, positions, queues, padding});
  for (const Group group : {Group::kTensor, Group::kContext}) {
    if (l.options().groups[group].size > 1)
      l.Emit(Instruction::Of(Collective::kAllReduce, group, queues, queues));
  }

  counts_ = l.Temporary(DType::kI32, l.sequences(), config_.experts);
  const Tensor limits = l.TemporaryLike(counts_);
  l.Emit(kernels::TallyQueues{queues, counts_, limits, config_.capacity_factor});
  if (!drops) return;
  kept_ = l.TemporaryLike(choices_);
  l.Emit(
      kernels::DropChoices{choices_, samples, positions, limits, kept_, WholeLength(l), padding});
}

void Router::InputGradient(Lowering& l, const Tensor& dweights) {
  const StepIo& io = l.io();
  const Tensor padding = l.Input(MixtureOp::kPadding);
  const Tensor dx = l.InputGradient(MixtureOp::kX);
  const Tensor balance_losses = l.Temporary(DType::kF32, dx.rows, 1);
  const Tensor z_losses = l.TemporaryLike(balance_losses);
  dlogits_ = l.Temporary(dx.dtype, dx.rows, config_.experts);
  const auto each = [&](double weight) { return static_cast<float>(weight / l.routers()); };
  l.Emit(kernels::RouteBackward{.logits = logits_,
                                .choices = choices_,
                                .dweights = dweights,
                                .counts = counts_,
                                .samples = l.Input(MixtureOp::kSamples),
                                .scale = io.router_scale(),
                                .dlogits = dlogits_,
                                .balance_losses = balance_losses,
                                .z_losses = z_losses,
                                .rule = {config_.sigmoid, config_.normalize},
                                .balance_weight = each(config_.balance_weight),
                                .z_weight = each(config_.z_weight),
                                .padding = padding});
  l.Emit(
      kernels::Matmul{.a = dlogits_, .b = l.Weight(MixtureOp::kGate), .c = dx, .accumulate = true});

  l.Emit(kernels::CountChoices{choices_, io.loads(index_), 0, padding});
  if (kept_ != choices_)
    l.Emit(kernels::CountChoices{kept_, io.dropped(), kernels::kNowhere, padding});
  if (config_.balance_weight > 0) l.Emit(kernels::Sum{balance_losses, io.balance_loss()});
  if (config_.z_weight > 0) l.Emit(kernels::Sum{z_losses, io.z_loss()});
}

void Router::WeightGradient(Lowering& l) const {
  l.Emit(kernels::Matmul{.a = dlogits_,
                         .b = l.Input(MixtureOp::kX),
                         .c = l.WeightGradient(MixtureOp::kGate),
                         .transpose_a = true,
                         .accumulate = true});
}

}  // namespace lockstep
