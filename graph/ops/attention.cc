#include "graph/ops/attention.h"

#include "graph/emitter.h"

namespace lockstep {

kernels::AttentionForward AttentionOp::Whole(const Emitter& e) const {
  const Axis& heads = e.InputAxis(0);
  const int64_t length = e.Input(0).rows / e.sequences();
  return {.q = e.Input(0),
          .k = e.Input(1),
          .v = e.Input(2),
          .samples = e.Input(3).Reshaped(e.sequences(), length).Cols(0, 1),
          .shape = {.sequences = static_cast<int>(e.sequences()),
                    .length = static_cast<int>(length),
                    .heads = static_cast<int>(heads.count),
                    .kv_heads = static_cast<int>(e.InputAxis(1).count),
                    .options = {.head_dim = static_cast<int>(heads.width),
                                .dropout = e.options().training ? dropout_ : 0}},
          .place = {.key = e.RandomKey(), .first_head = static_cast<int>(heads.first)},
          .ends = e.io().ends(e.sequences())};
}

Tensor AttentionOp::NewLse(Emitter& e, const kernels::AttentionShape& shape) {
  return e.Temporary(DType::kF32, int64_t{shape.sequences} * shape.heads, shape.length);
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

void AttentionOp::Forward(Emitter& e) const {
  auto& forward = e.Memo<kernels::AttentionForward>() = Whole(e);
  forward.out = e.Output();
  forward.lse = NewLse(e, forward.shape);
  e.Emit(forward);
}

void AttentionOp::InputGradient(Emitter& e) const {
  kernels::AttentionBackward backward = Reverse(e.Memo<kernels::AttentionForward>());
  backward.dout = e.OutputGradient();
  backward.dq = e.InputGradient(0);
  backward.dk = e.InputGradient(1);
  backward.dv = e.InputGradient(2);
  e.Emit(backward);
}

Value Attention(const Builder& b, Value q, Value k, Value v, float dropout) {
  const Value samples = b.Tokens(TokenField::kSample);
  return b.Apply(std::make_shared<AttentionOp>(dropout), {q, k, v, samples}, {}, {q.axis()})[0];
}

}  // namespace lockstep
