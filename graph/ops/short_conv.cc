#include "graph/ops/short_conv.h"

#include <algorithm>

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/relay.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/short_conv.h"

namespace lockstep {
namespace {

// A span's halo is the `depth` positions before it. Spans may be shorter than that, so it is pieced
// together from the last positions of several. The first span's comes from the last spans and is
// masked, so that all ranks run the same instructions.
class Halos {
 public:
  Halos(Emitter& e, const Relay& relay, int64_t depth)
      : e_(e),
        relay_(relay),
        spans_(std::ssize(relay.Spans(e))),
        length_(relay.Spans(e)[0].length),
        depth_(depth),
        tail_(std::min(depth, length_)) {}

  // Returns the halos of x, as [span][sequence][position].
  Tensor Fetch(const Tensor& x) const {
    const Tensor tails = e_.Temporary(x.dtype, Runs() * tail_, x.cols);
    for (int64_t run = 0; run < Runs(); ++run)
      e_.Emit(kernels::Copy{Last(x.Part(run, Runs()), tail_), tails.Part(run, Runs())});
    const std::vector<Tensor> all = relay_.Gather(e_, tails);
    const Tensor halos = e_.Temporary(x.dtype, Runs() * depth_, x.cols);
    ForPieces(
        all, /*direction=*/-1,
        [&](int64_t run, const Tensor& earlier, int64_t first, int64_t rows) {
          e_.Emit(kernels::Copy{Last(earlier, rows), halos.Part(run, Runs()).Rows(first, rows)});
        });
    return halos;
  }

  // Adds to dx the gradients of the later spans' halos.
  void Return(const Tensor& dhalos, const Tensor& dx) const {
    const std::vector<Tensor> all = relay_.Gather(e_, dhalos);
    ForPieces(all, /*direction=*/1,
              [&](int64_t run, const Tensor& later, int64_t first, int64_t rows) {
                e_.Emit(kernels::Copy{later.Rows(first, rows), Last(dx.Part(run, Runs()), rows),
                                      /*accumulate=*/true});
              });
  }

 private:
  int64_t Runs() const { return spans_ * e_.sequences(); }
  static Tensor Last(const Tensor& t, int64_t rows) { return t.Rows(t.rows - rows, rows); }

  // For each run of this rank's positions and each span in that direction which a halo bridges,
  // calls body(the run, its sequence's part of that span's entry in `all`, the piece's rows in the
  // halo).
  template <class Body>
  void ForPieces(const std::vector<Tensor>& all, int direction, const Body& body) const {
    const int64_t count = std::ssize(all);
    for (int64_t run = 0; run < Runs(); ++run) {
      int64_t place = relay_.PlaceOf(static_cast<int>(run / e_.sequences()));
      for (int64_t end = depth_; end > 0; end -= tail_) {
        place = (place + count + direction) % count;
        const int64_t rows = std::min(end, tail_);
        body(run, all[place].Part(run % e_.sequences(), e_.sequences()), end - rows, rows);
      }
    }
  }

  Emitter& e_;
  const Relay& relay_;
  int64_t spans_;
  int64_t length_;
  int64_t depth_;
  int64_t tail_;  // the positions that a span lends
};

// Its parameters are the taps, and perhaps a bias.
class ShortConvOp : public Op, Relayed {
 public:
  ShortConvOp(int64_t taps, float unit_length) : taps_(taps), unit_length_(unit_length) {}

  const char* name() const override { return "short_conv"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const Axis& axis = s.inputs[0].axis;
    if (!axis.has_heads()) return BadInput("it takes the width of heads");
    if (taps_ > kernels::kMaxConvTaps)
      return BadInput(taps_, " taps are above the limit of ", kernels::kMaxConvTaps);
    if (unit_length_ > 0 && axis.width > kernels::kMaxNormalizedWidth)
      return BadInput("keys of ", axis.width, " are above the limit of ",
                      kernels::kMaxNormalizedWidth);
    return ValueTypes{s.hidden.With(axis)};
  }
  Reach reach() const override { return Reach::Window(taps_); }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }
  Recompute recomputed_from() const override { return Recompute::kSelective; }

  const Relayed* relayed() const override { return this; }
  std::shared_ptr<const Op> With(std::shared_ptr<const Relay> relay) const override {
    const auto op = std::make_shared<ShortConvOp>(*this);
    op->relay_ = std::move(relay);
    return op;
  }

  void Forward(Emitter& e) const override {
    if (relay_->shared()) e.Memo<Tensor>() = Halos(e, *relay_, taps_ - 1).Fetch(e.Input(0));
    ForSpans(e, [&](const kernels::ConvInputs& in, const auto& own) {
      e.Emit(kernels::ShortConv{in, own(e.Output())});
    });
  }

  // The weights' gradients cost almost nothing in the same pass, so they are never put off.
  void InputGradient(Emitter& e) const override {
    const Tensor dhalos = relay_->shared() ? e.TemporaryLike(e.Memo<Tensor>()) : Tensor{};
    ForSpans(e, [&](const kernels::ConvInputs& in, const auto& own) {
      const auto shares = [&](const Tensor& weight) {
        const int64_t runs = in.Runs(kernels::ShortConvBackward::kRun);
        return weight ? e.Temporary(DType::kF32, runs, weight.size()) : Tensor{};
      };
      const kernels::ShortConvBackward kernel = {
          in,          own(e.OutputGradient()), own(e.InputGradient(0)),
          own(dhalos), shares(in.weight),       shares(in.bias)};
      e.Emit(kernel);
      e.Emit(kernels::ColumnSum{kernel.dweights, e.WeightGradient(0).Flat()});
      if (in.bias) e.Emit(kernels::ColumnSum{kernel.dbiases, e.WeightGradient(1)});
    });
    if (dhalos) Halos(e, *relay_, taps_ - 1).Return(dhalos, e.InputGradient(0));
  }

 private:
  // Calls body(a span's inputs, a function that gives its part of a tensor).
  template <class Body>
  void ForSpans(Emitter& e, const Body& body) const {
    relay_->ForSpans(e, [&](const kernels::DocumentStarts& span, const auto& own) {
      kernels::ConvInputs in = {own(e.Input(0)), own(e.Memo<Tensor>()), span, e.Weight(0),
                                e.Weight(1)};
      if (unit_length_ > 0) {
        in.head_dim = static_cast<int>(e.InputAxis(0).width);
        in.scale = unit_length_;
      }
      body(in, own);
    });
  }

  int64_t taps_;
  float unit_length_;
  std::shared_ptr<const Relay> relay_ = std::make_shared<Relay>();
};

}  // namespace

std::vector<Value> ShortConv(const Builder& b, const std::vector<ConvInput>& inputs,
                             ConvOptions options) {
  std::vector<Value> outputs;
  for (auto begin = inputs.begin(), end = begin; begin != inputs.end(); begin = end) {
    int64_t channels = 0;
    for (; end != inputs.end() && end->name == begin->name; ++end) channels += end->x.axis().size();
    const Builder scope = b.Scope(begin->name);
    const int taps = scope.Matrix("weight", LogicalTensor::kFilter, channels, options.taps);
    b.graph().tensors[taps].shape = {channels, 1, options.taps};
    const int bias = options.bias ? scope.Vector("bias", LogicalTensor::kBias, channels, 0) : -1;
    for (int64_t first_row = 0; begin != end; first_row += (begin++)->x.axis().size()) {
      const Axis rows = begin->x.axis();
      std::vector parameters = {
          b.AddParameter({{{taps, first_row, rows}}, Axis::Plain(options.taps)})};
      if (options.bias)
        parameters.push_back(b.AddParameter({{{bias, first_row, rows}}, Axis::Plain(1)}));
      outputs.push_back(scope.Apply(std::make_shared<ShortConvOp>(options.taps, begin->unit_length),
                                    {begin->x}, parameters)[0]);
    }
  }
  return outputs;
}

}  // namespace lockstep
