#include <algorithm>

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/table.h"
#include "kernels/cross_entropy.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

constexpr const char* kOutputZLossMetric = "output_z_loss";

// Inputs: x, targets. Each chunk of tokens goes from logits to gradients before the next starts,
// so the whole logits never exist. In training, all of that is the backward pass.
class LossOp : public Op {
 public:
  explicit LossOp(float z_weight) : z_weight_(z_weight) {}

  const char* name() const override { return "loss"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs[0].axis != s.parameters[0]->cols) return BadInput("it takes the hidden width");
    return ValueTypes();
  }
  Reach reach() const override { return Reach::OwnToken(); }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }

  void Forward(Emitter& e) const override {
    if (!e.options().training) e.io().logits ? Predict(e) : Run(e);
  }
  void InputGradient(Emitter& e) const override { Run(e); }

 private:
  // Sampling runs on one rank, which has all of the sequence and of the vocabulary.
  static void Predict(Emitter& e) {
    const Tensor last = e.Input(0).Rows(e.Input(0).rows - 1, 1);
    const Tensor logits = e.Temporary(last.dtype, 1, e.Weight(0).rows);
    e.Emit(kernels::Matmul{.a = last, .b = e.Weight(0), .c = logits, .transpose_b = true});
    e.Emit(kernels::Copy{logits.Cols(0, e.io().logits.cols), e.io().logits});
  }

  float ZWeight(const Emitter& e) const { return e.options().training ? z_weight_ : 0; }

  void Run(Emitter& e) const {
    const int64_t rows = e.Input(0).rows;
    const Tensor losses = e.Temporary(DType::kF32, rows, 1);
    const Tensor log_sums = ZWeight(e) > 0 ? e.TemporaryLike(losses) : Tensor{};
    for (int64_t first = 0; first < rows; first += e.options().loss_chunk) {
      const int64_t count = std::min(e.options().loss_chunk, rows - first);
      Chunk(e, first, losses.Rows(first, count), log_sums ? log_sums.Rows(first, count) : Tensor{});
    }
    // Ranks that split the vocabulary all know the losses, and one counts them.
    if (e.RowAxis(0).first > 0) return;
    e.Emit(kernels::Sum{.x = losses, .total = e.io().metric(kLossMetric)});
    if (log_sums)
      e.Emit(kernels::Sum{log_sums, e.io().metric(kOutputZLossMetric), /*squares=*/true});
  }

  // The statistics are absent if this rank has the whole vocabulary.
  static Tensor StatisticsOfAllSlices(Emitter& e, const Tensor& logits, const Tensor& targets) {
    const Axis& vocab = e.RowAxis(0);
    if (vocab.count == vocab.total) return {};
    const Membership& ranks = e.RanksAlong(vocab);
    const Tensor all = e.Temporary(DType::kF32, ranks.size * logits.rows, 3);
    const Tensor own = all.Part(ranks.index, ranks.size);
    e.Emit(kernels::LogitStatistics{logits, targets, own, {vocab.first, vocab.count}});
    e.AllGather(vocab, all);
    return all;
  }

  void Chunk(Emitter& e, int64_t first, const Tensor& losses, const Tensor& log_sums) const {
    const bool training = e.options().training;
    const Axis& vocab = e.RowAxis(0);
    const Tensor x = e.Input(0).Rows(first, losses.rows);
    const Tensor logits = e.Temporary(x.dtype, x.rows, e.Weight(0).rows);
    e.Emit(kernels::Matmul{.a = x, .b = e.Weight(0), .c = logits, .transpose_b = true});

    const Tensor targets = e.Input(1).Rows(first, x.rows);
    const Tensor factors = training ? e.Temporary(DType::kF32, x.rows, 1) : Tensor{};
    e.Emit(kernels::CrossEntropy{.logits = logits,
                                 .targets = targets,
                                 .statistics = StatisticsOfAllSlices(e, logits, targets),
                                 .scale = training ? e.io().scale(tokens::kHasTarget) : Tensor{},
                                 .losses = losses,
                                 .slice = {vocab.first, vocab.count},
                                 .factors = factors,
                                 .z_weight = ZWeight(e),
                                 .log_sums = log_sums});
    if (!training) return;

    const Tensor dx = e.InputGradient(0).Rows(first, x.rows);
    e.Emit(kernels::Matmul{.a = logits, .b = e.Weight(0), .c = dx});
    e.Emit(kernels::ScaleRows{dx, factors, dx});
    const Tensor scaled = e.TemporaryLike(x);
    e.Emit(kernels::ScaleRows{x, factors, scaled});
    e.Emit(kernels::Matmul{.a = logits,
                           .b = scaled,
                           .c = e.WeightGradient(0),
                           .transpose_a = true,
                           .accumulate = true});
  }

  float z_weight_;
};

}  // namespace

void NextTokenLoss(const Builder& b, Table head, Value x, float z_weight) {
  b.AddMetric({kLossMetric, &tokens::kHasTarget});
  if (z_weight > 0) b.AddMetric({kOutputZLossMetric, &tokens::kHasTarget});
  b.Apply(std::make_shared<LossOp>(z_weight), {x, b.Input(tokens::kTarget)}, {head.parameter});
}

}  // namespace lockstep
