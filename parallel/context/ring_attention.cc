#include <utility>

#include "graph/emitter.h"
#include "graph/ops/attention.h"
#include "kernels/elementwise.h"
#include "parallel/context/context_parallel.h"

// Keys and values go round the ring while each rank attends to those that it holds. Going backward,
// the sums of their gradients follow them, one step behind, in f32.
namespace lockstep {
namespace {

// The attention of one of this rank's two spans of queries to one of the two spans of keys at hand.
struct Block {
  Tensor Queries(const Tensor& t) const { return t.Part(query_half, 2); }
  Tensor Keys(const Tensor& t) const { return t.Part(key_half, 2); }

  int query_half;
  int key_half;
  kernels::AttentionForward kernel;  // without results
};

const Membership& Ring(const Emitter& e) { return e.options().groups[Group::kContext]; }

// Sends `own` to the next rank, and returns what the previous one sends.
Tensor PassOn(Emitter& e, const Tensor& own) {
  const auto& [leader, index, size] = Ring(e);
  const Tensor received = e.TemporaryLike(own);
  e.Emit(Instruction::SendRecv(Group::kContext)
             .Send(own, (index + 1) % size)
             .Receive(received, (index + size - 1) % size));
  return received;
}

Tensor Left(const Tensor& pair) { return pair.Cols(0, pair.cols / 2); }
Tensor Right(const Tensor& pair) { return pair.Cols(pair.cols / 2, pair.cols / 2); }

Tensor Zeros(Emitter& e, const Tensor& like) {
  const Tensor zeros = e.Temporary(DType::kF32, like.rows, like.cols);
  e.Emit(kernels::Zero{zeros});
  return zeros;
}

class RingAttentionOp : public AttentionOp {
 public:
  using AttentionOp::AttentionOp;

  void Forward(Emitter& e) const override {
    const Tensor sum = e.Temporary(DType::kF32, e.Output().rows, e.Output().cols);
    const kernels::AttentionShape whole = Whole(e).shape;
    const Tensor lse = e.Memo<Tensor>() =
        e.Temporary(DType::kF32, 2 * whole.sequences * whole.heads, whole.length / 2);
    std::array<bool, 2> started = {false, false};
    GoRound(e, [&](const std::vector<Block>& blocks) {
      for (const Block& block : blocks) {
        const bool first = !std::exchange(started[block.query_half], true);
        kernels::AttentionForward k = block.kernel;
        k.out = e.TemporaryLike(k.q);
        k.lse = first ? block.Queries(lse) : NewLse(e, k.shape);
        e.Emit(k);
        if (first) {
          e.Emit(kernels::Copy{k.out, block.Queries(sum)});
        } else {
          e.Emit(kernels::AttentionMerge{k.out, k.lse, block.Queries(sum), block.Queries(lse),
                                         k.shape});
        }
      }
    });
    e.Emit(kernels::Copy{sum, e.Output()});
  }

  void InputGradient(Emitter& e) const override {
    const Tensor dq = Zeros(e, e.Input(0));
    Tensor dkv = Zeros(e, Tensor::Dense(DType::kF32, dq.rows, 2 * e.Input(1).cols));
    GoRound(e, [&](const std::vector<Block>& blocks) {
      // All additions to dkv come last, so that it has time to arrive.
      std::vector<kernels::Copy> additions;
      for (const Block& block : blocks) {
        kernels::AttentionBackward k = Reverse(block.kernel);
        const Tensor share = e.Temporary(k.k.dtype, k.k.rows, dkv.cols);
        k.out = block.Queries(e.Output());
        k.lse = block.Queries(e.Memo<Tensor>());
        k.dout = block.Queries(e.OutputGradient());
        k.dq = e.TemporaryLike(k.q);
        k.dk = Left(share);
        k.dv = Right(share);
        e.Emit(k);
        e.Emit(kernels::Copy{k.dq, block.Queries(dq), /*accumulate=*/true});
        additions.push_back({share, block.Keys(dkv), /*accumulate=*/true});
      }
      for (const kernels::Copy& addition : additions) e.Emit(addition);
      dkv = PassOn(e, dkv);
    });
    e.Emit(kernels::Copy{dq, e.InputGradient(0)});
    e.Emit(kernels::Copy{Left(dkv), e.InputGradient(1)});
    e.Emit(kernels::Copy{Right(dkv), e.InputGradient(2)});
  }

 private:
  // Calls `attend` with each rank's keys in turn, while the next ones are on their way.
  template <class Attend>
  void GoRound(Emitter& e, const Attend& attend) const {
    const auto& [leader, index, size] = Ring(e);
    Tensor kv = e.Temporary(e.Input(1).dtype, e.Input(1).rows, 2 * e.Input(1).cols);
    e.Emit(kernels::Copy{e.Input(1), Left(kv)});
    e.Emit(kernels::Copy{e.Input(2), Right(kv)});
    for (int step = 0; step < size; ++step) {
      const Tensor next = step + 1 < size ? PassOn(e, kv) : Tensor{};
      attend(VisibleBlocks(e, std::exchange(kv, next), (index + size - step) % size));
    }
  }

  std::vector<Block> VisibleBlocks(const Emitter& e, const Tensor& kv, int owner) const {
    const kernels::AttentionForward whole = Whole(e);
    const int64_t seq_len = int64_t{whole.shape.length} * Ring(e).size;
    const auto queries = OwnSpans(ContextMode::kRing, Ring(e), seq_len);
    const auto keys = OwnSpans(ContextMode::kRing, {.index = owner, .size = Ring(e).size}, seq_len);
    std::vector<Block> blocks;
    for (const auto& [q, k] : {std::pair{0, 0}, {0, 1}, {1, 0}, {1, 1}}) {
      if (keys[k].first > queries[q].first) continue;
      Block& block = blocks.emplace_back(Block{q, k, whole});
      kernels::AttentionForward& kernel = block.kernel;
      kernel.shape.length /= 2;
      kernel.shape.causal = keys[k].first == queries[q].first;
      kernel.q = block.Queries(whole.q);
      kernel.k = Left(block.Keys(kv));
      kernel.v = Right(block.Keys(kv));
      kernel.samples =
          e.Input(3).Part(0, 2).Reshaped(e.sequences(), kernel.shape.length).Cols(0, 1);
      kernel.place.first_query = static_cast<int>(queries[q].first);
      kernel.place.first_key = static_cast<int>(keys[k].first);
      if (whole.ends) kernel.ends = whole.ends.Cols(keys[k].first, keys[k].count);
    }
    return blocks;
  }
};

}  // namespace

std::shared_ptr<const Op> RingAttention(float dropout) {
  return std::make_shared<RingAttentionOp>(dropout);
}

}  // namespace lockstep
