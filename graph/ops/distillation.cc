#include "graph/ops/distillation.h"

#include <algorithm>
#include <utility>

#include "data/token_fields.h"
#include "graph/emitter.h"
#include "graph/ops/linear.h"
#include "graph/ops/table.h"
#include "kernels/distillation.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

// Each chunk of tokens goes from both models' logits to the gradients before the next starts, and
// ranks that split the vocabulary exchange seven numbers a token.
class DistillationOp : public TokenwiseOp {
 public:
  DistillationOp(std::shared_ptr<const Op> loss, const DistillationOptions& options)
      : loss_(std::move(loss)), options_(options) {}

  const char* name() const override { return "distillation"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.parameters[0]->row_axis() != s.parameters[1]->row_axis())
      return BadInput("the two heads differ in their vocabulary");
    return loss_->Outputs(s);
  }
  ShardingRules Rules(const Signature& s) const override { return loss_->Rules(s); }

  void Forward(Emitter& e) const override { loss_->Forward(e); }
  void InputGradient(Emitter& e) const override {
    const int64_t rows = e.Input(kX).rows;
    const Tensor losses = e.Temporary(DType::kF32, rows, 1);
    const Tensor divergences = e.TemporaryLike(losses);
    const float z_weight = loss_->loss()->z_weight;
    const Tensor log_sums = z_weight > 0 ? e.TemporaryLike(losses) : Tensor{};
    for (int64_t first = 0; first < rows; first += e.options().loss_chunk) {
      const int64_t count = std::min(e.options().loss_chunk, rows - first);
      Chunk(e, first,
            {.scale = e.io().scale(tokens::kHasTarget),
             .losses = losses.Rows(first, count),
             .divergences = divergences.Rows(first, count),
             .log_sums = log_sums ? log_sums.Rows(first, count) : Tensor{},
             .weight = options_.weight,
             .z_weight = z_weight});
    }

    // Ranks that split the vocabulary all know the losses, and one counts them.
    if (e.RowAxis(0).first > 0) return;
    e.Emit(kernels::Sum{losses, e.io().metric(kLossMetric)});
    e.Emit(kernels::Sum{divergences, e.io().metric(kDistillLossMetric)});
    if (log_sums)
      e.Emit(kernels::Sum{log_sums, e.io().metric(kOutputZLossMetric), /*squares=*/true});
  }
  void MetricsAlone(Emitter& e) const override { InputGradient(e); }

 private:
  enum Inputs { kX, kTargets, kTeacherX };

  static Tensor Logits(Emitter& e, const Tensor& x, const Tensor& head) {
    const Tensor logits = e.Temporary(x.dtype, x.rows, head.rows);
    e.Emit(kernels::Matmul{.a = x, .b = head, .c = logits, .transpose_b = true});
    return logits;
  }

  static Tensor StatisticsOfAllSlices(Emitter& e, const Tensor& logits,
                                      const kernels::LogitPair& pair) {
    const Axis& vocab = e.RowAxis(0);
    const Membership& ranks = e.RanksAlong(vocab);
    const Tensor all =
        e.Temporary(DType::kF32, ranks.size * logits.rows, kernels::PairStatistics::kFloats);
    e.Emit(kernels::MeasureLogitPair{logits, pair, all.Part(ranks.index, ranks.size)});
    if (ranks.size > 1) e.AllGather(vocab, all);
    return all;
  }

  // `loss` has all but what comes from the logits.
  void Chunk(Emitter& e, int64_t first, kernels::DistillationLoss loss) const {
    const auto own = [&](const Tensor& all) { return all.Rows(first, loss.losses.rows); };
    const Tensor teacher = Logits(e, own(e.Input(kTeacherX)), e.Weight(1));
    if (const float cap = options_.teacher_logit_cap; cap > 0)
      e.Emit(kernels::SoftCap{teacher, teacher, cap});

    const Tensor x = own(e.Input(kX));
    const Tensor raw = Logits(e, x, e.Weight(0));
    const float cap = loss_->loss()->logit_cap;
    const Tensor logits = cap > 0 ? e.TemporaryLike(raw) : raw;
    if (cap > 0) e.Emit(kernels::SoftCap{raw, logits, cap});

    const Axis& vocab = e.RowAxis(0);
    loss.logits = logits;
    loss.pair = {
        teacher, own(e.Input(kTargets)), {vocab.first, vocab.count}, 1 / options_.temperature};
    loss.statistics = StatisticsOfAllSlices(e, logits, loss.pair);
    e.Emit(loss);
    if (cap > 0) e.Emit(kernels::SoftCap{raw, logits, cap, /*backward=*/true});

    e.Emit(kernels::Matmul{.a = logits, .b = e.Weight(0), .c = own(e.InputGradient(kX))});
    AddWeightGradient(e, 0, logits, x);
  }

  std::shared_ptr<const Op> loss_;
  DistillationOptions options_;
};

}  // namespace

std::shared_ptr<const Op> NewDistillationOp(std::shared_ptr<const Op> loss,
                                            const DistillationOptions& options) {
  return std::make_shared<DistillationOp>(std::move(loss), options);
}

}  // namespace lockstep
