#include <algorithm>

#include "graph/lowering.h"
#include "graph/op.h"
#include "graph/ops/table.h"
#include "kernels/cross_entropy.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

// Inputs: x, targets. Each chunk of tokens goes from logits to gradients before the next starts,
// so the whole logits never exist. In training, all of that is the backward pass.
class LossOp : public Op {
 public:
  void Forward(Lowering& l) const override {
    if (!l.options().training) Run(l);
  }
  void InputGradient(Lowering& l) const override { Run(l); }

 private:
  static void Run(Lowering& l) {
    const int64_t tokens = l.Input(0).rows;
    const Tensor losses = l.Temporary(DType::kF32, tokens, 1);
    for (int64_t first = 0; first < tokens; first += l.options().loss_chunk) {
      Chunk(l, first, losses.Rows(first, std::min(l.options().loss_chunk, tokens - first)));
    }
    l.Emit(kernels::Sum{.x = losses, .total = l.io().loss()});
  }

  static void Chunk(Lowering& l, int64_t first, const Tensor& losses) {
    const bool training = l.options().training;
    const Axis& vocab = l.RowAxis(0);
    const Tensor x = l.Input(0).Rows(first, losses.rows);
    const Tensor logits = l.Temporary(x.dtype, x.rows, l.Weight(0).rows);
    l.Emit(kernels::Matmul{.a = x, .b = l.Weight(0), .c = logits, .transpose_b = true});

    l.Emit(kernels::CrossEntropy{.logits = logits,
                                 .targets = l.Input(1).Rows(first, x.rows),
                                 .scale = training ? l.io().loss_scale() : Tensor{},
                                 .losses = losses,
                                 .slice = {vocab.first, vocab.count}});
    if (!training) return;

    const Tensor dx = l.InputGradient(0).Rows(first, x.rows);
    l.Emit(kernels::Matmul{.a = logits, .b = l.Weight(0), .c = dx});
    l.Emit(kernels::Matmul{
        .a = logits, .b = x, .c = l.WeightGradient(0), .transpose_a = true, .accumulate = true});
  }
};

}  // namespace

void NextTokenLoss(const Builder& b, Table head, Value x) {
  b.Apply(std::make_shared<LossOp>(), {x, b.Tokens(TokenField::kTarget)}, {head.parameter}, {});
}

}  // namespace lockstep
