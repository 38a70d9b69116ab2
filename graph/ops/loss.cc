#include <algorithm>

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/linear.h"
#include "graph/ops/table.h"
#include "kernels/cross_entropy.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

// Inputs: x, targets. Each chunk of tokens goes from logits to gradients before the next starts,
// so the whole logits never exist. In training, all of that is the backward pass.
class LossOp : public TokenwiseOp {
 public:
  LossOp(const LossOptions& options, const Metric& metric) : options_(options), metric_(metric) {}

  const char* name() const override { return "loss"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    if (s.inputs[0].axis != s.parameters[0]->cols) return BadInput("it takes the hidden width");
    return ValueTypes();
  }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }
  const LossOptions* loss() const override { return &options_; }

  void Forward(Emitter& e) const override {
    if (e.options().training) return;
    if (e.io().statistics) return Score(e);
    e.io().logits ? Predict(e) : Run(e);
  }
  void InputGradient(Emitter& e) const override { Run(e); }
  void MetricsAlone(Emitter& e) const override { Run(e); }

 private:
  // Sampling runs on one rank, which has all of the sequence and of the vocabulary.
  void Predict(Emitter& e) const {
    const Tensor last = e.Input(0).Rows(e.Input(0).rows - 1, 1);
    const Tensor logits = e.Temporary(last.dtype, 1, e.Weight(0).rows);
    e.Emit(kernels::Matmul{.a = last, .b = e.Weight(0), .c = logits, .transpose_b = true});
    e.Emit(kernels::Copy{Capped(e, logits).Cols(0, e.io().logits.cols), e.io().logits});
  }

  // The logits stay in f32, since in bf16 the likeliest token would often tie with another. A chunk
  // of them takes no more memory than one of training.
  void Score(Emitter& e) const {
    const Axis& vocab = e.RowAxis(0);
    const Tensor all_x = e.Input(0);
    const int64_t slices = e.io().statistics.rows / all_x.rows;
    const int64_t chunk =
        CeilDiv(e.options().loss_chunk * SizeOf(all_x.dtype), SizeOf(DType::kF32));
    for (int64_t first = 0; first < all_x.rows; first += chunk) {
      const Tensor x = all_x.Rows(first, std::min(chunk, all_x.rows - first));
      const Tensor raw = e.Temporary(DType::kF32, x.rows, e.Weight(0).rows);
      e.Emit(kernels::Matmul{.a = x, .b = e.Weight(0), .c = raw, .transpose_b = true});
      const Tensor all = StatisticsOfAllSlices(e, Capped(e, raw), e.Input(1).Rows(first, x.rows));
      for (int64_t i = 0; vocab.first == 0 && i < all.rows / x.rows; ++i) {
        e.Emit(kernels::Copy{all.Rows(i * x.rows, x.rows),
                             e.io().statistics.Part(i, slices).Rows(first, x.rows)});
      }
    }
  }

  Tensor Capped(Emitter& e, const Tensor& raw) const {
    if (options_.logit_cap == 0) return raw;
    const Tensor capped = e.TemporaryLike(raw);
    e.Emit(kernels::SoftCap{raw, capped, options_.logit_cap});
    return capped;
  }

  // What a token's loss counts in the objective; absent in evaluation.
  Tensor TokenWeight(Emitter& e) const {
    if (!e.options().training) return {};
    const Tensor mean = e.io().scale(*metric_.per);
    if (options_.weight == 1) return mean;
    const Tensor weighted = e.TemporaryLike(mean);
    e.Emit(kernels::Scale{mean, weighted, options_.weight});
    return weighted;
  }

  float ZWeight(const Emitter& e) const { return e.options().training ? options_.z_weight : 0; }

  void Run(Emitter& e) const {
    const int64_t rows = e.Input(0).rows;
    const Tensor losses = e.Temporary(DType::kF32, rows, 1);
    const Tensor log_sums = ZWeight(e) > 0 ? e.TemporaryLike(losses) : Tensor{};
    const Tensor scale = TokenWeight(e);
    for (int64_t first = 0; first < rows; first += e.options().loss_chunk) {
      const int64_t count = std::min(e.options().loss_chunk, rows - first);
      Chunk(e, first, scale, losses.Rows(first, count),
            log_sums ? log_sums.Rows(first, count) : Tensor{});
    }
    // Ranks that split the vocabulary all know the losses, and one counts them.
    if (e.RowAxis(0).first > 0) return;
    e.Emit(kernels::Sum{.x = losses, .total = e.io().metric(metric_.name)});
    if (!e.options().training && options_.depth == 0 && e.io().losses)
      e.Emit(kernels::Copy{losses, e.io().losses.Flat()});
    if (log_sums)
      e.Emit(kernels::Sum{log_sums, e.io().metric(kOutputZLossMetric), /*squares=*/true});
  }

  static Tensor StatisticsOfAllSlices(Emitter& e, const Tensor& logits, const Tensor& targets) {
    const Axis& vocab = e.RowAxis(0);
    const bool split = vocab.count < vocab.total;
    const Membership ranks = split ? e.RanksAlong(vocab) : Membership();
    const Tensor all = e.Temporary(DType::kF32, ranks.size * logits.rows, 3);
    const Tensor own = all.Part(ranks.index, ranks.size);
    e.Emit(kernels::LogitStatistics{logits, targets, own, {vocab.first, vocab.count}});
    if (split) e.AllGather(vocab, all);
    return all;
  }

  void Chunk(Emitter& e, int64_t first, const Tensor& scale, const Tensor& losses,
             const Tensor& log_sums) const {
    const bool training = e.options().training;
    const Axis& vocab = e.RowAxis(0);
    const Tensor x = e.Input(0).Rows(first, losses.rows);
    const Tensor raw = e.Temporary(x.dtype, x.rows, e.Weight(0).rows);
    e.Emit(kernels::Matmul{.a = x, .b = e.Weight(0), .c = raw, .transpose_b = true});
    const Tensor logits = Capped(e, raw);

    const Tensor targets = e.Input(1).Rows(first, x.rows);
    const bool split = vocab.count < vocab.total;
    const Tensor factors = training ? e.Temporary(DType::kF32, x.rows, 1) : Tensor{};
    e.Emit(kernels::CrossEntropy{
        .logits = logits,
        .targets = targets,
        .statistics = split ? StatisticsOfAllSlices(e, logits, targets) : Tensor{},
        .scale = scale,
        .losses = losses,
        .slice = {vocab.first, vocab.count},
        .factors = factors,
        .z_weight = ZWeight(e),
        .log_sums = log_sums});
    if (!training) return;

    if (logits != raw) e.Emit(kernels::SoftCap{raw, logits, options_.logit_cap, /*backward=*/true});
    const Tensor dx = e.InputGradient(0).Rows(first, x.rows);
    e.Emit(kernels::Matmul{.a = logits, .b = e.Weight(0), .c = dx});
    e.Emit(kernels::ScaleRows{dx, factors, dx});
    const Tensor scaled = e.TemporaryLike(x);
    e.Emit(kernels::ScaleRows{x, factors, scaled});
    AddWeightGradient(e, 0, logits, scaled);
  }

  LossOptions options_;
  Metric metric_;
};

}  // namespace

void NextTokenLoss(const Builder& b, Table head, Value x, const LossOptions& options) {
  const tokens::Ahead* ahead = options.depth > 0 ? &tokens::AheadBy(options.depth) : nullptr;
  const Metric metric = ahead ? Metric{Cat("mtp_loss.", options.depth), &ahead->has_target}
                              : Metric{kLossMetric, &tokens::kHasTarget};
  b.AddMetric(metric);
  if (options.z_weight > 0) b.AddMetric({kOutputZLossMetric, &tokens::kHasTarget});
  b.Apply(std::make_shared<LossOp>(options, metric),
          {x, b.Input(ahead ? ahead->target : tokens::kTarget)}, {head.parameter});
}

}  // namespace lockstep
