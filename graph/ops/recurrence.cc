#include "graph/ops/recurrence.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/relay.h"
#include "kernels/decay_gates.h"
#include "kernels/elementwise.h"
#include "kernels/recurrence.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

// Finds the states with which a rank's spans start, or going backward the gradients of those with
// which they end. A span acts on a state as an affine map. Each rank finds its own spans' maps at
// once, gets all the others', and applies them in turn.
class SpanMaps {
 public:
  SpanMaps(Emitter& e, const Relay& relay, const kernels::RecurrenceShape& shape)
      : e_(e),
        relay_(relay),
        shape_(shape),
        state_size_(int64_t{shape.heads} * shape.value_dim * shape.key_dim),
        transition_size_(int64_t{shape.heads} * (shape.delta() ? shape.key_dim : 1) *
                         shape.key_dim),
        own_(e.Temporary(DType::kF32, shape.sequences, transition_size_ + state_size_)) {}

  // The two parts of this rank's maps, which the caller writes.
  Tensor transitions() const { return TransitionOf(own_); }
  Tensor added() const { return AddedOf(own_); }

  // Every rank goes through all spans, so that all run nearly the same instructions.
  Tensor Incoming(bool backward) const {
    const std::vector<Tensor> maps = relay_.Gather(e_, own_);
    const int64_t spans = shape_.sequences / e_.sequences();
    const Tensor incoming = e_.TemporaryLike(added());
    e_.Emit(kernels::Zero{incoming});
    const auto place_at = [&](int64_t step) {
      return backward ? std::ssize(maps) - 1 - step : step;
    };
    Tensor state;
    for (int64_t step = 0; step + 1 < std::ssize(maps); ++step) {
      const Tensor& map = maps[place_at(step)];
      Tensor next;
      for (int span = 0; span < spans; ++span) {
        if (relay_.PlaceOf(span) == place_at(step + 1)) next = incoming.Part(span, spans);
      }
      if (!next) next = e_.TemporaryLike(AddedOf(map));
      e_.Emit(kernels::CarryState{state, TransitionOf(map), AddedOf(map), next, shape_, backward});
      state = next;
    }
    return incoming;
  }

 private:
  Tensor TransitionOf(const Tensor& maps) const { return maps.Cols(0, transition_size_); }
  Tensor AddedOf(const Tensor& maps) const { return maps.Cols(transition_size_, state_size_); }

  Emitter& e_;
  const Relay& relay_;
  kernels::RecurrenceShape shape_;
  int64_t state_size_;
  int64_t transition_size_;
  Tensor own_;
};

// The kernels take each of a rank's spans for a sequence. The gates and what else has a size of a
// token's keys are computed again for the backward pass, and not saved.
class RecurrenceOp : public Op, Relayed {
 public:
  RecurrenceOp(kernels::RecurrenceRule rule, kernels::StepLimits limits)
      : rule_(rule), limits_(limits) {}

  const char* name() const override { return "recurrence"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    const auto& [q, k, v] = std::tie(s.inputs[kQ].axis, s.inputs[kK].axis, s.inputs[kV].axis);
    if (!k.has_heads() || q != k || v.kind != Axis::kHeads)
      return BadInput("it takes queries and keys of one width of heads, and values with heads");
    if (v.total % k.total != 0)
      return BadInput(v.total, " value heads are no multiple of ", k.total, " key heads");
    if (k.width > kernels::kMaxStateDim)
      return BadInput("keys of ", k.width, " are above the limit of ", kernels::kMaxStateDim);
    return ValueTypes{s.hidden.With(v)};
  }
  Reach reach() const override { return Reach::Sequence(); }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }

  const Relayed* relayed() const override { return this; }
  std::shared_ptr<const Op> With(std::shared_ptr<const Relay> relay) const override {
    const auto op = std::make_shared<RecurrenceOp>(*this);
    op->relay_ = std::move(relay);
    return op;
  }

  void Forward(Emitter& e) const override {
    const kernels::RecurrenceInputs in = WithGates(e);
    const kernels::RecurrenceShape& shape = in.shape;
    auto& saved = e.Memo<Saved>();
    saved = {.tables = Prepare(e, in, {})};
    kernels::Sweep sweep = {.in = in, .tables = saved.tables};
    if (relay_->shared()) {
      const SpanMaps maps(e, *relay_, shape);
      saved.transitions = e.TemporaryLike(maps.transitions());
      e.Emit(kernels::Sweep{
          .in = in, .tables = saved.tables, .last = saved.transitions, .transition = true});
      e.Emit(kernels::Copy{saved.transitions, maps.transitions()});
      e.Emit(kernels::Sweep{.in = in, .tables = saved.tables, .last = maps.added()});
      sweep.initial = maps.Incoming(/*backward=*/false);
    }
    if (e.options().training) {
      if (shape.delta()) saved.written = e.TemporaryLike(in.v);
      saved.states = e.Temporary(in.v.dtype, shape.chunk_heads() * shape.value_dim, shape.key_dim);
    }
    sweep.out = e.Output();
    sweep.written = saved.written;
    sweep.states = saved.states;
    e.Emit(sweep);
  }

  void InputGradient(Emitter& e) const override {
    const Saved& saved = e.Memo<Saved>();
    const kernels::RecurrenceInputs in = WithGates(e);
    kernels::SweepBack sweep = {in, Prepare(e, in, saved.tables), e.OutputGradient()};
    if (relay_->shared()) {
      const SpanMaps maps(e, *relay_, in.shape);
      e.Emit(kernels::Copy{saved.transitions, maps.transitions()});
      e.Emit(kernels::SweepBack{
          .in = in, .tables = sweep.tables, .dout = sweep.dout, .dinitial = maps.added()});
      sweep.dlast = maps.Incoming(/*backward=*/true);
    }
    sweep.dv = e.InputGradient(kV);
    sweep.dstates = e.TemporaryLike(saved.states);
    e.Emit(sweep);

    const kernels::ChunkGradients gradients = {
        .in = in,
        .factors = saved.tables.factors,
        .written = saved.written,
        .states = saved.states,
        .dout = sweep.dout,
        .dv = sweep.dv,
        .dstates = sweep.dstates,
        .dq = e.InputGradient(kQ),
        .dk = e.InputGradient(kK),
        .dlog_decay = e.TemporaryLike(in.log_decay),
        .dlog_beta = e.TemporaryLike(in.beta),
        .dskips = in.skip ? e.TemporaryLike(in.beta) : Tensor{}};
    e.Emit(gradients);
    if (in.skip) e.Emit(kernels::ColumnSum{gradients.dskips, e.WeightGradient(kSkip)});
    GatesBackward(e, gradients);
  }

 private:
  enum Inputs { kQ, kK, kV, kA, kB };
  enum Parameters { kALog, kDtBias, kSkip };
  using Tables = kernels::ChunkTables<kernels::In>;

  struct Saved {
    Tables tables;
    Tensor written;
    Tensor states;
    Tensor transitions;
  };

  // Calls body(a span's inputs, a function that gives its part of a tensor).
  template <class Body>
  void ForSpans(Emitter& e, const Body& body) const {
    relay_->ForSpans(e, [&](const kernels::DocumentStarts& span, const auto& own) {
      body(kernels::GateInputs{own(e.Input(kA)), own(e.Input(kB)), span, e.Weight(kALog),
                               e.Weight(kDtBias), limits_},
           own);
    });
  }

  kernels::RecurrenceInputs WithGates(Emitter& e) const {
    const auto length = static_cast<int>(relay_->Spans(e)[0].length);
    const Tensor a = e.Input(kA);
    const Tensor log_decay = e.Temporary(DType::kF32, a.rows, a.cols);
    const Tensor beta = e.Temporary(DType::kF32, a.rows, e.InputAxis(kV).count);
    ForSpans(e, [&](const kernels::GateInputs& in, const auto& own) {
      e.Emit(kernels::DecayGates{in, own(log_decay), own(beta)});
    });
    return {e.Input(kQ),
            e.Input(kK),
            e.Input(kV),
            log_decay,
            beta,
            e.Weight(kSkip),
            {.rule = rule_,
             .sequences = static_cast<int>(a.rows / length),
             .length = length,
             .heads = static_cast<int>(beta.cols),
             .key_heads = static_cast<int>(e.InputAxis(kK).count),
             .key_dim = static_cast<int>(e.InputAxis(kK).width),
             .value_dim = static_cast<int>(e.InputAxis(kV).width)}};
  }

  // Returns the tables, of which it makes those that `saved` lacks, and the decayed keys.
  static Tables Prepare(Emitter& e, const kernels::RecurrenceInputs& in, const Tables& saved) {
    const kernels::RecurrenceShape& shape = in.shape;
    if (shape.ObstacleIn(in.q.dtype) != nullptr) return {};
    kernels::ChunkTables<kernels::Out> made;
    if (shape.by_channel()) made.decayed = e.Temporary(in.k.dtype, in.k.rows, 3 * in.k.cols);
    if (saved.scores) {
      if (made.decayed) e.Emit(kernels::PrepareChunks{in, made});
      return {saved.scores, saved.solves, saved.factors, made.decayed};
    }
    made.scores = e.Temporary(in.q.dtype, shape.chunk_heads() * kernels::kChunk, kernels::kChunk);
    if (shape.delta()) made.solves = e.TemporaryLike(made.scores);
    made.factors = e.Temporary(DType::kF32, shape.chunk_heads(), Tables::kFactors);
    e.Emit(kernels::PrepareChunks{in, made});
    return {made.scores, made.solves, made.factors, made.decayed};
  }

  void GatesBackward(Emitter& e, const kernels::ChunkGradients& of) const {
    ForSpans(e, [&](const kernels::GateInputs& in, const auto& own) {
      const Tensor da_logs = e.Temporary(DType::kF32, in.runs(), in.a.cols);
      const Tensor ddt_biases = e.TemporaryLike(da_logs);
      e.Emit(kernels::DecayGatesBackward{in, own(of.dlog_decay), own(of.dlog_beta),
                                         own(e.InputGradient(kA)), own(e.InputGradient(kB)),
                                         da_logs, ddt_biases});
      e.Emit(kernels::ColumnSum{ddt_biases, e.WeightGradient(kDtBias)});
      if (in.channels() == 1) return e.Emit(kernels::ColumnSum{da_logs, e.WeightGradient(kALog)});
      const Tensor by_channel = e.Temporary(DType::kF32, in.a_log.rows, in.channels());
      e.Emit(kernels::Zero{by_channel});
      e.Emit(kernels::ColumnSum{da_logs, by_channel.Flat()});
      e.Emit(kernels::AddRowSums{by_channel, e.WeightGradient(kALog)});
    });
  }

  kernels::RecurrenceRule rule_;
  kernels::StepLimits limits_;
  std::shared_ptr<const Relay> relay_ = std::make_shared<Relay>();
};

}  // namespace

Value Recurrence(const Builder& b, Value q, Value k, Value v, const RecurrenceGates& gates,
                 const RecurrenceOptions& options) {
  const Axis heads = Axis::Heads(v.axis().count, 1);
  const auto add = [&](const char* name, const Axis& axis,
                       const LogicalTensor::Initializer& initial) {
    const int parameter = b.AddVector(name, LogicalTensor::kBias, axis, 0);
    b.graph().tensors.back().initial = initial;
    return parameter;
  };
  std::vector parameters = {add("A_log", heads, options.a_log)};
  if (options.a_log_in_4d) b.graph().tensors.back().shape = {1, 1, heads.count, 1};
  parameters.push_back(add("dt_bias", gates.a.axis(), options.dt_bias));

  using enum kernels::RecurrenceRule;
  std::vector inputs = {q, k, v, gates.a};
  gates.b ? inputs.push_back(*gates.b) : parameters.push_back(add("D", heads, {.mean = 1}));
  const auto rule = !gates.b ? kStateSpace : gates.a.axis() == heads ? kGatedDelta : kChannelDelta;
  const kernels::StepLimits limits = {options.least_step, options.most_step};
  return b.Apply(std::make_shared<RecurrenceOp>(rule, limits), inputs, parameters)[0];
}

}  // namespace lockstep
