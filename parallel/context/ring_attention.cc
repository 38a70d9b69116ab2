#include "parallel/context/ring_attention.h"

#include <array>
#include <utility>

#include "graph/emitter.h"
#include "graph/ops/blockwise.h"
#include "kernels/elementwise.h"
#include "parallel/context/key_exchange.h"

// Each rank attends to the keys that it holds while the next ones are on their way, and merges the
// results by their log-sum-exps.
namespace lockstep {
namespace {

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
    const auto exchange = KeyExchange::Begin(e, reach().tokens);
    for (int step = 0; step < exchange->steps(); ++step) {
      for (const RingBlock& block : exchange->Blocks(step)) {
        const bool first = !std::exchange(started[block.query_half], true);
        const AttentionResult so_far = {block.Queries(sum), block.Queries(lse)};
        const AttentionResult more = {e.TemporaryLike(block.Queries(out)),
                                      first ? so_far.lse : e.TemporaryLike(so_far.lse)};
        form_.Attend(e, block, more);
        first ? e.Emit(kernels::Copy{more.out, so_far.out}) : form_.Merge(e, block, more, so_far);
      }
    }
    form_.Finish(e, {sum, lse});
    e.Emit(kernels::Copy{sum, out});
  }

  void InputGradient(Emitter& e) const override {
    form_.FinishBackward(e, {e.Output(), e.Memo<Tensor>()}, e.OutputGradient());
    const Tensor dq = Zeros(e, e.Input(0).rows, e.Input(0).cols);
    const auto exchange = KeyExchange::Begin(e, reach().tokens, Zeros(e, dq.rows, PairWidth(e)));
    for (int step = 0; step < exchange->steps(); ++step) {
      std::vector<RingBlock> blocks = exchange->Blocks(step);
      for (RingBlock& block : blocks) {
        block.share = e.Temporary(block.k.dtype, block.k.rows, PairWidth(e));
        const AttentionBlock d = {e.TemporaryLike(block.q), KeysOf(e, block.share),
                                  ValuesOf(e, block.share)};
        form_.AttendBackward(e, block, {block.Queries(e.Output()), block.Queries(e.Memo<Tensor>())},
                             block.Queries(e.OutputGradient()), d);
        e.Emit(kernels::Copy{d.q, block.Queries(dq), /*accumulate=*/true});
      }
      exchange->Return(step, blocks);
    }
    e.Emit(kernels::Copy{dq, e.InputGradient(0)});
    const Tensor dkv = exchange->Gradient();
    e.Emit(kernels::Copy{KeysOf(e, dkv), e.InputGradient(1)});
    e.Emit(kernels::Copy{ValuesOf(e, dkv), e.InputGradient(2)});
  }

 private:
  std::shared_ptr<const Op> op_;
  const Blockwise& form_;
};

}  // namespace

std::shared_ptr<const Op> OnARing(std::shared_ptr<const Op> op) {
  return std::make_shared<RingOp>(std::move(op));
}

}  // namespace lockstep
