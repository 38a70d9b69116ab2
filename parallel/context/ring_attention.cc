#include "parallel/context/ring_attention.h"

#include <array>
#include <utility>

#include "graph/emitter.h"
#include "graph/ops/blockwise.h"
#include "kernels/elementwise.h"
#include "parallel/context/context_parallel.h"

// Keys and values go round the ring while each rank attends to those that it holds. Going backward,
// the sums of their gradients follow them, one step behind, in f32.
namespace lockstep {
namespace {

// The attention of one of this rank's two spans of queries to one of the two spans of keys at hand.
struct RingBlock : AttentionBlock {
  Tensor Queries(const Tensor& t) const { return t.Part(query_half, 2); }
  Tensor Keys(const Tensor& t) const { return t.Part(key_half, 2); }

  int query_half;
  int key_half;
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

// Keys and values travel side by side, as do their gradients.
int64_t PairWidth(const Emitter& e) { return e.Input(1).cols + e.Input(2).cols; }
Tensor KeysOf(const Emitter& e, const Tensor& pair) { return pair.Cols(0, e.Input(1).cols); }
Tensor ValuesOf(const Emitter& e, const Tensor& pair) {
  return pair.Cols(e.Input(1).cols, e.Input(2).cols);
}

Tensor Zeros(Emitter& e, int64_t rows, int64_t cols) {
  const Tensor zeros = e.Temporary(DType::kF32, rows, cols);
  e.Emit(kernels::Zero{zeros});
  return zeros;
}

class RingOp : public Op {
 public:
  explicit RingOp(std::shared_ptr<const Op> op) : op_(std::move(op)), form_(*op_->blockwise()) {}

  const char* name() const override { return op_->name(); }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override { return op_->Outputs(s); }
  Reach reach() const override { return op_->reach(); }
  ShardingRules Rules(const Signature& s) const override { return op_->Rules(s); }
  bool keeps_output() const override { return true; }

  void Forward(Emitter& e) const override {
    const Tensor out = e.Output();
    const Tensor sum = e.Temporary(DType::kF32, out.rows, out.cols);
    const Tensor lse = e.Memo<Tensor>() = form_.NewLse(e, 2, out.rows / 2);
    std::array<bool, 2> started = {false, false};
    GoRound(e, [&](const std::vector<RingBlock>& blocks) {
      for (const RingBlock& block : blocks) {
        const bool first = !std::exchange(started[block.query_half], true);
        const AttentionResult so_far = {block.Queries(sum), block.Queries(lse)};
        const AttentionResult more = {e.TemporaryLike(block.Queries(out)),
                                      first ? so_far.lse : e.TemporaryLike(so_far.lse)};
        form_.Attend(e, block, more);
        first ? e.Emit(kernels::Copy{more.out, so_far.out}) : form_.Merge(e, block, more, so_far);
      }
    });
    form_.Finish(e, {sum, lse});
    e.Emit(kernels::Copy{sum, out});
  }

  void InputGradient(Emitter& e) const override {
    form_.FinishBackward(e, {e.Output(), e.Memo<Tensor>()}, e.OutputGradient());
    const Tensor dq = Zeros(e, e.Input(0).rows, e.Input(0).cols);
    Tensor dkv = Zeros(e, dq.rows, PairWidth(e));
    GoRound(e, [&](const std::vector<RingBlock>& blocks) {
      // All additions to dkv come last, so that it has time to arrive.
      std::vector<kernels::Copy> additions;
      for (const RingBlock& block : blocks) {
        const Tensor share = e.Temporary(block.k.dtype, block.k.rows, dkv.cols);
        const AttentionBlock d = {e.TemporaryLike(block.q), KeysOf(e, share), ValuesOf(e, share)};
        form_.AttendBackward(e, block, {block.Queries(e.Output()), block.Queries(e.Memo<Tensor>())},
                             block.Queries(e.OutputGradient()), d);
        e.Emit(kernels::Copy{d.q, block.Queries(dq), /*accumulate=*/true});
        additions.push_back({share, block.Keys(dkv), /*accumulate=*/true});
      }
      for (const kernels::Copy& addition : additions) e.Emit(addition);
      dkv = PassOn(e, dkv);
    });
    e.Emit(kernels::Copy{dq, e.InputGradient(0)});
    e.Emit(kernels::Copy{KeysOf(e, dkv), e.InputGradient(1)});
    e.Emit(kernels::Copy{ValuesOf(e, dkv), e.InputGradient(2)});
  }

 private:
  // Calls `attend` with each rank's keys in turn, while the next ones are on their way.
  template <class Attend>
  void GoRound(Emitter& e, const Attend& attend) const {
    const auto& [leader, index, size] = Ring(e);
    Tensor kv = e.Temporary(e.Input(1).dtype, e.Input(1).rows, PairWidth(e));
    e.Emit(kernels::Copy{e.Input(1), KeysOf(e, kv)});
    e.Emit(kernels::Copy{e.Input(2), ValuesOf(e, kv)});
    for (int step = 0; step < size; ++step) {
      const Tensor next = step + 1 < size ? PassOn(e, kv) : Tensor{};
      attend(VisibleBlocks(e, std::exchange(kv, next), (index + size - step) % size));
    }
  }

  std::vector<RingBlock> VisibleBlocks(const Emitter& e, const Tensor& kv, int owner) const {
    const auto queries = OwnSpans(ContextMode::kRing, Ring(e), e.seq_len());
    const auto keys =
        OwnSpans(ContextMode::kRing, {.index = owner, .size = Ring(e).size}, e.seq_len());
    std::vector<RingBlock> blocks;
    for (const auto& [q, k] : {std::pair{0, 0}, {0, 1}, {1, 0}, {1, 1}}) {
      const int64_t lead = queries[q].first - keys[k].first;
      if (lead < 0 || lead - (keys[k].count - 1) >= reach().tokens) continue;
      const Tensor pair = kv.Part(k, 2);
      blocks.push_back({{e.Input(0).Part(q, 2), KeysOf(e, pair), ValuesOf(e, pair),
                         e.Input(3).Part(0, 2), queries[q].first, keys[k].first},
                        q,
                        k});
    }
    return blocks;
  }

  std::shared_ptr<const Op> op_;
  const Blockwise& form_;
};

}  // namespace

std::shared_ptr<const Op> OnARing(std::shared_ptr<const Op> op) {
  return std::make_shared<RingOp>(std::move(op));
}

}  // namespace lockstep
