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

// Inputs: x, targets. Each chunk of tokens goes from logits to gradients before the next starts,
// so the whole logits never exist. In training, all of that is the backward pass.
class LossOp : public Op {
 public:
  void Forward(Lowering& l) const override {
    if (!l.options().training) l.io().logits ? Predict(l) : Run(l);
  }
  void InputGradient(Lowering& l) const override { Run(l); }

 private:
  // For one rank, which has all of the sequence and of the vocabulary.
  static void Predict(Lowering& l) {
    const Tensor last = l.Input(0).Rows(l.Input(0).rows - 1, 1);
    const Tensor logits = l.Temporary(last.dtype, 1, l.Weight(0).rows);
    l.Emit(kernels::Matmul{.a = last, .b = l.Weight(0), .c = logits, .transpose_b = true});
    l.Emit(kernels::Copy{logits.Cols(0, l.io().logits.cols), l.io().logits});
  }

  static void Run(Lowering& l) {
    const int64_t tokens = l.Input(0).rows;
    const Tensor losses = l.Temporary(DType::kF32, tokens, 1);
    const Tensor log_sums = l.options().z_weight > 0 ? l.TemporaryLike(losses) : Tensor{};
    for (int64_t first = 0; first < tokens; first += l.options().loss_chunk) {
      const int64_t count = std::min(l.options().loss_chunk, tokens - first);
      Chunk(l, first, losses.Rows(first, count), log_sums ? log_sums.Rows(first, count) : Tensor{});
    }
    // Ranks that split the vocabulary all know the losses, and one counts them.
    if (l.RowAxis(0).first > 0) return;
    l.Emit(kernels::Sum{.x = losses, .total = l.io().loss()});
    if (log_sums) l.Emit(kernels::Sum{log_sums, l.io().output_z_loss(), /*squares=*/true});
  }

  // Absent if this rank has the whole vocabulary.
  static Tensor StatisticsOfAllSlices(Lowering& l, const Tensor& logits, const Tensor& targets) {
    const Axis& vocab = l.RowAxis(0);
    if (vocab.count == vocab.total) return {};
    const Membership& ranks = l.options().groups[Group::kTensor];
    const Tensor all = l.Temporary(DType::kF32, ranks.size * logits.rows, 3);
    const Tensor own = all.Part(ranks.index, ranks.size);
    l.Emit(kernels::LogitStatistics{logits, targets, own, {vocab.first, vocab.count}});
    l.Emit(Instruction::Of(Collective::kAllGather, Group::kTensor, own, all));
    return all;
  }

  static void Chunk(Lowering& l, int64_t first, const Tensor& losses, const Tensor& log_sums) {
    const bool training = l.options().training;
    const Axis& vocab = l.RowAxis(0);
    const Tensor x = l.Input(0).Rows(first, losses.rows);
    const Tensor logits = l.Temporary(x.dtype, x.rows, l.Weight(0).rows);
    l.Emit(kernels::Matmul{.a = x, .b = l.Weight(0), .c = logits, .transpose_b = true});

    const Tensor targets = l.Input(1).Rows(first, x.rows);
    const Tensor factors = training ? l.Temporary(DType::kF32, x.rows, 1) : Tensor{};
    l.Emit(kernels::CrossEntropy{.logits = logits,
                                 .targets = targets,
                                 .statistics = StatisticsOfAllSlices(l, logits, targets),
                                 .scale = training ? l.io().loss_scale() : Tensor{},
                                 .losses = losses,
                                 .slice = {vocab.first, vocab.count},
                                 .factors = factors,
                                 .z_weight = l.options().z_weight,
                                 .log_sums = log_sums});
    if (!training) return;

    const Tensor dx = l.InputGradient(0).Rows(first, x.rows);
    l.Emit(kernels::Matmul{.a = logits, .b = l.Weight(0), .c = dx});
    l.Emit(kernels::ScaleRows{dx, factors, dx});
    const Tensor scaled = l.TemporaryLike(x);
    l.Emit(kernels::ScaleRows{x, factors, scaled});
    l.Emit(kernels::Matmul{.a = logits,
                           .b = scaled,
                           .c = l.WeightGradient(0),
                           .transpose_a = true,
                           .accumulate = true});
  }
};

}  // namespace

void NextTokenLoss(const Builder& b, Table head, Value x) {
  b.Apply(std::make_shared<LossOp>(), {x, b.Tokens(TokenField::kTarget)}, {head.parameter}, {});
}

}  // namespace lockstep
