#include "graph/ops/attention.h"

#include "graph/emitter.h"

namespace lockstep {

kernels::AttentionForward AttentionOp::Whole(const Lowering& l) const {
  const Axis& heads = l.InputAxis(0);
  const int64_t length = l.Input(0).rows / l.sequences();
  return {.q = l.Input(0),
          .k = l.Input(1),
          .v = l.Input(2),
          .samples = l.Input(3).Reshaped(l.sequences(), length).Cols(0, 1),
          .shape = {.sequences = static_cast<int>(l.sequences()),
                    .length = static_cast<int>(length),
                    .heads = static_cast<int>(heads.count),
                    .kv_heads = static_cast<int>(l.InputAxis(1).count),
                    .head_dim = static_cast<int>(heads.width)},
          .place = {.dropout = {l.options().training ? dropout_ : 0, l.RandomKey()},
                    .first_head = static_cast<int>(heads.first)},
          .ends = l.io().ends(l.sequences())};
}

Tensor AttentionOp::NewLse(Lowering& l, const kernels::AttentionShape& shape) {
  return l.Temporary(DType::kF32, int64_t{shape.sequences} * shape.heads, shape.length);
}

kernels::AttentionBackward AttentionOp::Reverse(const kernels::AttentionForward& forward) {
  return {.q = forward.q,
          .k = forward.k,
          .v = forward.v,
          .samples = forward.samples,
          .out = forward.out,
          .lse = forward.lse,
          .shape = forward.shape,
          .place = forward.place,
          .ends = forward.ends};
}

void AttentionOp::Forward(Lowering& l) const {
  auto& forward = l.Memo<kernels::AttentionForward>() = Whole(l);
  forward.out = l.Output();
  forward.lse = NewLse(l, forward.shape);
  l.Emit(forward);
}

void AttentionOp::InputGradient(Lowering& l) const {
  kernels::AttentionBackward backward = Reverse(l.Memo<kernels::AttentionForward>());
  backward.dout = l.OutputGradient();
  backward.dq = l.InputGradient(0);
  backward.dk = l.InputGradient(1);
  backward.dv = l.InputGradient(2);
  l.Emit(backward);
}

Value Attention(const Builder& b, Value q, Value k, Value v, float dropout) {
  const Value samples = b.Tokens(TokenField::kSample);
  return b.Apply(std::make_shared<AttentionOp>(dropout), {q, k, v, samples}, {}, {q.axis()})[0];
}

}  // namespace lockstep
