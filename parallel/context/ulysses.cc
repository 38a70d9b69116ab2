#include <algorithm>

#include "graph/emitter.h"
#include "graph/ops/attention.h"
#include "kernels/elementwise.h"
#include "parallel/context/context_parallel.h"

// An all-to-all turns "some positions of all heads" into "all positions of some heads", and back.
namespace lockstep {
namespace {

// Moves several tensors of heads at once. On the side of whole sequences they lie side by side.
class Transposer {
 public:
  explicit Transposer(Emitter& e)
      : e_(e), ranks_(e.options().groups[Group::kContext].size), head_dim_(e.InputAxis(0).width) {}

  // With fewer key-value heads than ranks, neighbours get copies of one.
  int64_t ShareOf(const Tensor& t) const { return std::max(t.cols / ranks_, head_dim_); }

  Tensor ToSequences(const std::vector<Tensor>& tensors) const {
    int64_t cols = 0;
    for (const Tensor& t : tensors) cols += ShareOf(t);
    const Tensor by_rank = e_.Temporary(tensors[0].dtype, ranks_ * tensors[0].rows, cols);
    ForShares(tensors, by_rank, [&](const Tensor& heads, const Tensor& packed, bool /*copy*/) {
      e_.Emit(kernels::Copy{heads, packed});
    });
    const Tensor whole = e_.TemporaryLike(by_rank);
    SendRecv(by_rank, whole, /*to_sequences=*/true);
    return whole;
  }

  // What comes back for copies of a head is summed.
  void FromSequences(const Tensor& whole, const std::vector<Tensor>& tensors) const {
    const Tensor by_rank = e_.TemporaryLike(whole);
    SendRecv(by_rank, whole, /*to_sequences=*/false);
    ForShares(tensors, by_rank, [&](const Tensor& heads, const Tensor& packed, bool copy) {
      e_.Emit(kernels::Copy{packed, heads, /*accumulate=*/copy});
    });
  }

 private:
  // Calls body(a rank's heads in a tensor, their place in `by_rank`, whether the rank before has
  // them).
  template <class Body>
  void ForShares(const std::vector<Tensor>& tensors, const Tensor& by_rank,
                 const Body& body) const {
    for (int rank = 0; rank < ranks_; ++rank) {
      int64_t col = 0;
      for (const Tensor& t : tensors) {
        const auto start = [&](int r) { return t.cols / head_dim_ * r / ranks_ * head_dim_; };
        body(t.Cols(start(rank), ShareOf(t)), by_rank.Part(rank, ranks_).Cols(col, ShareOf(t)),
             rank > 0 && start(rank) == start(rank - 1));
        col += ShareOf(t);
      }
    }
  }

  // by_rank is [rank][sequence][position], and whole is [sequence][rank][position].
  void SendRecv(const Tensor& by_rank, const Tensor& whole, bool to_sequences) const {
    Instruction exchange = Instruction::SendRecv(Group::kContext);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (int64_t sequence = 0; sequence < e_.sequences(); ++sequence) {
        Tensor from = by_rank.Part(rank, ranks_).Part(sequence, e_.sequences());
        Tensor to = whole.Part(sequence, e_.sequences()).Part(rank, ranks_);
        if (!to_sequences) std::swap(from, to);
        exchange.Send(from, rank).Receive(to, rank);
      }
    }
    e_.Emit(exchange);
  }

  Emitter& e_;
  int ranks_;
  int64_t head_dim_;
};

class UlyssesAttentionOp : public AttentionOp {
 public:
  using AttentionOp::AttentionOp;

  void Forward(Emitter& e) const override {
    const Transposer transposer(e);
    const Tensor qkv = e.Memo<Tensor>() =
        transposer.ToSequences({e.Input(0), e.Input(1), e.Input(2)});
    auto& k = e.Memo<kernels::AttentionForward>() = OwnHeads(e, qkv);
    k.out = e.TemporaryLike(k.q);
    k.lse = NewLse(e, k.shape);
    e.Emit(k);
    transposer.FromSequences(k.out, {e.Output()});
  }

  void InputGradient(Emitter& e) const override {
    const Transposer transposer(e);
    const Tensor dqkv = e.TemporaryLike(e.Memo<Tensor>());
    const kernels::AttentionForward places = OwnHeads(e, dqkv);
    kernels::AttentionBackward k = Reverse(e.Memo<kernels::AttentionForward>());
    k.dout = transposer.ToSequences({e.OutputGradient()});
    k.dq = places.q;
    k.dk = places.k;
    k.dv = places.v;
    e.Emit(k);
    transposer.FromSequences(dqkv, {e.InputGradient(0), e.InputGradient(1), e.InputGradient(2)});
  }

 private:
  kernels::AttentionForward OwnHeads(const Emitter& e, const Tensor& qkv) const {
    const Membership& ranks = e.options().groups[Group::kContext];
    kernels::AttentionForward k = Whole(e);
    k.shape.length *= ranks.size;
    k.shape.heads /= ranks.size;
    k.shape.kv_heads = std::max(k.shape.kv_heads / ranks.size, 1);
    k.place.first_head += ranks.index * k.shape.heads;
    k.q = qkv.Cols(0, k.shape.heads * k.shape.head_dim());
    k.k = qkv.Cols(k.q.cols, k.shape.kv_heads * k.shape.head_dim());
    k.v = qkv.Cols(k.q.cols + k.k.cols, k.k.cols);
    return k;
  }
};

}  // namespace

std::shared_ptr<const Op> UlyssesAttention(float dropout) {
  return std::make_shared<UlyssesAttentionOp>(dropout);
}

}  // namespace lockstep
