#include "graph/ops/attention.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/blockwise.h"
#include "kernels/attention_sink.h"

namespace lockstep {
namespace {

// Inputs: q, k, v, samples. Its one parameter, if it has it, is the sinks.
class AttentionOp : public Op, Blockwise {
 public:
  explicit AttentionOp(const kernels::AttentionOptions& options) : options_(options) {}

  const char* name() const override { return "attention"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const auto& [q, k, v] = std::tie(s.inputs[0].axis, s.inputs[1].axis, s.inputs[2].axis);
    if (q.kind != Axis::kHeads || !k.has_heads() || k.kind != v.kind || k.total != v.total ||
        q.width != k.width)
      return BadInput("its inputs must have the widths of heads, and of key-value heads twice");
    if (q.total % k.total != 0)
      return BadInput(q.total, " heads are no multiple of ", k.total, " key-value heads");
    if (options_.window < 0) return BadInput("its window is negative");
    if (std::max(q.width, v.width) > kernels::kMaxHeadDim)
      return BadInput("a head's width is above the limit of ", kernels::kMaxHeadDim);
    Axis out = q;
    out.width = v.width;
    return ValueTypes{s.hidden.With(out)};
  }
  // Even under a window of one token, dropout needs the positions that context parallelism gives.
  Reach reach() const override {
    return options_.window > 0 ? Reach::Window(std::max(options_.window, 2)) : Reach::Sequence();
  }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }
  const Blockwise* blockwise() const override { return this; }
  bool keeps_output() const override { return true; }

  void Forward(Emitter& e) const override {
    e.Memo<Tensor>() = NewLse(e, 1, e.Input(0).rows);
    Attend(e, WholeBlock(e), {e.Output(), e.Memo<Tensor>()});
    Finish(e, {e.Output(), e.Memo<Tensor>()});
  }

  void InputGradient(Emitter& e) const override {
    FinishBackward(e, {e.Output(), e.Memo<Tensor>()}, e.OutputGradient());
    AttendBackward(e, WholeBlock(e), {e.Output(), e.Memo<Tensor>()}, e.OutputGradient(),
                   {e.InputGradient(0), e.InputGradient(1), e.InputGradient(2)});
  }

  Tensor NewLse(Emitter& e, int64_t runs, int64_t rows) const override {
    return e.Temporary(DType::kF32, runs * e.sequences() * e.InputAxis(0).count,
                       rows / e.sequences());
  }

  void Attend(Emitter& e, const AttentionBlock& block, const AttentionResult& to) const override {
    auto kernel = KernelFor<kernels::AttentionForward>(e, block);
    kernel.out = to.out;
    kernel.lse = to.lse;
    e.Emit(kernel);
  }

  void Merge(Emitter& e, const AttentionBlock& block, const AttentionResult& more,
             const AttentionResult& sum) const override {
    e.Emit(kernels::AttentionMerge{more.out, more.lse, sum.out, sum.lse,
                                   KernelFor<kernels::AttentionForward>(e, block).shape});
  }

  void AttendBackward(Emitter& e, const AttentionBlock& block, const AttentionResult& whole,
                      const Tensor& dout, const AttentionBlock& d) const override {
    auto kernel = KernelFor<kernels::AttentionBackward>(e, block);
    std::tie(kernel.out, kernel.lse, kernel.dout) = std::tie(whole.out, whole.lse, dout);
    std::tie(kernel.dq, kernel.dk, kernel.dv) = std::tie(d.q, d.k, d.v);
    e.Emit(kernel);
  }

  void Finish(Emitter& e, const AttentionResult& whole) const override {
    if (e.Weight(0)) e.Emit(kernels::AttentionSink{e.Weight(0), whole.out, whole.lse});
  }

  void FinishBackward(Emitter& e, const AttentionResult& whole, const Tensor& dout) const override {
    if (!e.Weight(0)) return;
    e.Emit(kernels::AttentionSinkBackward{e.Weight(0), whole.out, dout, whole.lse,
                                          e.WeightGradient(0)});
  }

 private:
  static AttentionBlock WholeBlock(const Emitter& e) {
    return {e.Input(0), e.Input(1), e.Input(2), e.Input(3)};
  }

  // The arguments that the forward and the backward kernel share.
  template <class Kernel>
  Kernel KernelFor(const Emitter& e, const AttentionBlock& block) const {
    const Axis& heads = e.InputAxis(0);
    const int64_t sequences = e.sequences();
    const int64_t length = block.q.rows / sequences;
    const Tensor ends = e.io().ends(sequences);
    kernels::AttentionOptions options = options_;
    if (!e.options().training) options.dropout = 0;
    return {.q = block.q,
            .k = block.k,
            .v = block.v,
            .samples = block.samples.Reshaped(sequences, block.samples.rows / sequences).Cols(0, 1),
            .shape = {.sequences = static_cast<int>(sequences),
                      .length = static_cast<int>(length),
                      .heads = static_cast<int>(heads.count),
                      .kv_heads = static_cast<int>(e.InputAxis(1).count),
                      .options = options,
                      .causal = block.first_query == block.first_key},
            .place = {.key = e.RandomKey(),
                      .first_head = static_cast<int>(heads.first),
                      .first_query = static_cast<int>(block.first_query),
                      .first_key = static_cast<int>(block.first_key)},
            .ends = ends ? ends.Cols(block.first_key, length) : Tensor{}};
  }

  kernels::AttentionOptions options_;
};

}  // namespace

Value Attention(const Builder& b, Value q, Value k, Value v, kernels::AttentionOptions options,
                bool sinks) {
  options.head_dim = static_cast<int>(q.axis().width);
  if (v.axis().width != q.axis().width) options.value_dim = static_cast<int>(v.axis().width);
  std::vector<int> parameters;
  if (sinks)
    parameters = {b.AddVector("sinks", LogicalTensor::kBias, Axis::Heads(q.axis().count, 1), 0)};
  return b.Apply(std::make_shared<AttentionOp>(options), {q, k, v, b.Input(tokens::kSample)},
                 parameters)[0];
}

}  // namespace lockstep
