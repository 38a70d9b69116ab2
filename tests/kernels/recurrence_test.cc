#include "kernels/recurrence.h"

#include <cmath>
#include <numeric>
#include <span>

#include "kernels/cuda/recurrence/backends.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using kernels::RecurrenceRule;
using kernels::RecurrenceShape;

struct RecurrenceArrays {
  RecurrenceShape shape;
  Array q, k, v, log_decay, beta, skip, initial, dout, dlast;
};

// The recurrence and its gradients in float64, token by token.
class RecurrenceOracle {
 public:
  using Values = std::vector<double>;

  explicit RecurrenceOracle(const RecurrenceArrays& in)
      : out(in.v.size()),
        dq(in.q.size()),
        dk(in.k.size()),
        dv(in.v.size()),
        dlog_decay(in.log_decay.size()),
        dlog_beta(in.beta.size()),
        dskips(in.beta.size()),
        in_(in),
        s_(in.shape) {
    for (int sequence = 0; sequence < s_.sequences; ++sequence) {
      for (head_ = 0; head_ < s_.heads; ++head_) RunHead(sequence);
    }
  }

  Values out, last, dq, dk, dv, dlog_decay, dlog_beta, dskips, dinitial;

 private:
  static constexpr int kSegment = 100;  // tokens whose states are held at once

  // A token's step. States are [value_dim, key_dim].
  struct Step {
    Values decayed;
    Values error;  // what beta multiplies
  };

  int64_t KeyAt(int64_t row) const { return row * in_.k.cols + head_ / s_.group() * s_.key_dim; }
  int64_t ValueAt(int64_t row) const { return row * in_.v.cols + head_ * s_.value_dim; }
  int64_t DecayAt(int64_t row, int d) const {
    return row * in_.log_decay.cols + (s_.by_channel() ? head_ * s_.key_dim + d : head_);
  }
  Values Decays(int64_t row) const {
    Values decays(s_.key_dim);
    for (int d = 0; d < s_.key_dim; ++d)
      decays[d] = std::exp(in_.log_decay.values[DecayAt(row, d)]);
    return decays;
  }
  double Skip() const { return in_.skip ? in_.skip(head_) : 0; }
  Values OwnState(const Array& states, int sequence) const {
    const int64_t size = int64_t{s_.value_dim} * s_.key_dim;
    const auto first = states.values.begin() + sequence * states.cols + head_ * size;
    return {first, first + size};
  }

  Step Forward(int64_t row, Values& state) {
    const Values decays = Decays(row);
    const double* q = &in_.q.values[KeyAt(row)];
    const double* k = &in_.k.values[KeyAt(row)];
    Step step = {Values(state.size()), Values(s_.value_dim)};
    for (int j = 0; j < s_.value_dim; ++j) {
      double* s = &state[int64_t{j} * s_.key_dim];
      double* decayed = &step.decayed[int64_t{j} * s_.key_dim];
      const double v = in_.v.values[ValueAt(row) + j];
      for (int d = 0; d < s_.key_dim; ++d) decayed[d] = s[d] * decays[d];
      step.error[j] = v - (s_.delta() ? std::inner_product(k, k + s_.key_dim, decayed, 0.0) : 0);
      const double u = in_.beta(row, head_) * step.error[j];
      for (int d = 0; d < s_.key_dim; ++d) s[d] = decayed[d] + k[d] * u;
      out[ValueAt(row) + j] = std::inner_product(q, q + s_.key_dim, s, Skip() * v);
    }
    return step;
  }

  void Backward(int64_t row, const Step& step, Values& dstate) {
    const Values decays = Decays(row);
    const int64_t key = KeyAt(row);
    const double* q = &in_.q.values[key];
    const double* k = &in_.k.values[key];
    const double beta = in_.beta(row, head_);
    for (int j = 0; j < s_.value_dim; ++j) {
      double* ds = &dstate[int64_t{j} * s_.key_dim];
      const double* decayed = &step.decayed[int64_t{j} * s_.key_dim];
      const double dout = in_.dout.values[ValueAt(row) + j];
      const double u = beta * step.error[j];
      for (int d = 0; d < s_.key_dim; ++d) ds[d] += q[d] * dout;
      const double du = std::inner_product(k, k + s_.key_dim, ds, 0.0);
      const double drecalled = s_.delta() ? -beta * du : 0;
      dv[ValueAt(row) + j] = beta * du + Skip() * dout;
      dlog_beta[row * s_.heads + head_] += du * u;
      dskips[row * s_.heads + head_] += dout * in_.v.values[ValueAt(row) + j];
      for (int d = 0; d < s_.key_dim; ++d) {
        dq[key + d] += (decayed[d] + k[d] * u) * dout;
        dk[key + d] += ds[d] * u + drecalled * decayed[d];
        ds[d] += drecalled * k[d];
        dlog_decay[DecayAt(row, d)] += ds[d] * decayed[d];
        ds[d] *= decays[d];
      }
    }
  }

  void RunHead(int sequence) {
    const int64_t top = int64_t{sequence} * s_.length;
    Values state = OwnState(in_.initial, sequence);
    std::vector<Values> starts;
    for (int t = 0; t < s_.length; ++t) {
      if (t % kSegment == 0) starts.push_back(state);
      Forward(top + t, state);
    }
    last.insert(last.end(), state.begin(), state.end());
    Values dstate = OwnState(in_.dlast, sequence);
    for (auto segment = std::ssize(starts) - 1; segment >= 0; --segment) {
      std::vector<Step> steps;
      const int64_t first = segment * kSegment;
      for (int64_t t = first; t < std::min<int64_t>(first + kSegment, s_.length); ++t)
        steps.push_back(Forward(top + t, starts[segment]));
      for (auto i = std::ssize(steps) - 1; i >= 0; --i) Backward(top + first + i, steps[i], dstate);
    }
    dinitial.insert(dinitial.end(), dstate.begin(), dstate.end());
  }

  const RecurrenceArrays& in_;
  RecurrenceShape s_;
  int head_ = 0;
};

class Recurrence : public KernelTest {
 protected:
  static constexpr std::array kRules = {RecurrenceRule::kGatedDelta, RecurrenceRule::kChannelDelta,
                                        RecurrenceRule::kStateSpace};
  // The logarithms of the negated log decays are normal, with this mean and deviation.
  struct Decays {
    double mean;
    double stddev;
  };
  static constexpr Decays kMild = {-4, 1};
  static constexpr Decays kStrong = {1, 2};  // a tenth of them clear the state

  static bool OnCuda() { return std::get<0>(GetParam()) == DeviceKind::kCuda; }

  RecurrenceShape AnyShape(RecurrenceRule rule, int length, int most_dim) {
    const int key_heads = static_cast<int>(Between(1, 2));
    const int group = rule == RecurrenceRule::kChannelDelta ? 1 : static_cast<int>(Between(1, 3));
    return {rule,
            static_cast<int>(Between(1, 2)),
            length,
            key_heads * group,
            key_heads,
            static_cast<int>(Width(most_dim - 8)) + 8,
            static_cast<int>(Width(most_dim + 16))};
  }

  // Keys lean one way, as they do after SiLU.
  Array UnitKeys(const RecurrenceShape& s) {
    const Array raw = Random(DType::kF32, s.tokens() * s.key_heads, s.key_dim);
    std::vector<double> lengths(raw.rows);
    for (int64_t i = 0; i < raw.size(); ++i)
      lengths[i / raw.cols] += std::pow(raw.values[i] + 0.5, 2);
    return Filled(dtype(), s.tokens(), raw.cols * s.key_heads, [&](auto row, auto col) {
      const int64_t key = row * s.key_heads + col / raw.cols;
      return (raw(key, col % raw.cols) + 0.5) / std::sqrt(lengths[key]);
    });
  }

  RecurrenceArrays Draw(const RecurrenceShape& s, Decays decays) {
    const int64_t values = int64_t{s.heads} * s.value_dim;
    const Array rates = Random(DType::kF32, s.tokens(), s.heads * (s.by_channel() ? s.key_dim : 1));
    const Array logits = Random(DType::kF32, s.tokens(), s.heads, 2);
    const auto log_decay = [&](auto i, auto j) {
      return std::max<double>(-std::exp(decays.mean + decays.stddev * rates(i, j)),
                              kernels::kForget);
    };
    const auto beta = [&](auto i, auto j) { return 1 / (1 + std::exp(logits(i, j))); };
    return {s,
            UnitKeys(s),
            UnitKeys(s),
            Random(s.tokens(), values),
            Filled(DType::kF32, rates.rows, rates.cols, log_decay),
            Filled(DType::kF32, logits.rows, logits.cols, beta),
            s.delta() ? Array() : Random(s.heads, 1),
            Random(DType::kF32, s.sequences, values * s.key_dim, 0.3),
            Random(s.tokens(), values),
            Random(DType::kF32, s.sequences, values * s.key_dim, 0.1)};
  }

  // Hopper would never take the kernels of other cards.
  template <class K>
  void RunChunked(const K& kernel) {
    if constexpr (kWithCuda) {
      if (on_mma_ && kernel.Choose(stream().target()).backend == kernels::Backend::kHopper)
        return kernels::chunked::RunOnMma(stream(), kernel);
    }
    Run(kernel);
  }

  struct Prepared {
    kernels::RecurrenceInputs in;
    Array scores, solves, factors, decayed;

    kernels::ChunkTables<kernels::In> tables() const { return {scores, solves, factors, decayed}; }
  };
  Prepared Prepare(const RecurrenceArrays& a) {
    const RecurrenceShape& s = a.shape;
    Prepared p = {{a.q, a.k, a.v, a.log_decay, a.beta, a.skip, s}};
    if (!OnCuda() || s.ObstacleIn(dtype()) != nullptr) return p;
    p.scores = Blank(s.chunk_heads() * kernels::kChunk, kernels::kChunk);
    if (s.delta()) p.solves = Blank(p.scores.rows, p.scores.cols);
    p.factors = Blank(DType::kF32, s.chunk_heads(), kernels::ChunkTables<kernels::In>::kFactors);
    if (s.by_channel()) p.decayed = Blank(a.k.rows, 3 * a.k.cols);
    RunChunked(kernels::PrepareChunks{p.in, {p.scores, p.solves, p.factors, p.decayed}});
    return p;
  }

  // A result passes a handful of roundings to bf16, each of up to 2⁻⁹.
  void ExpectClose(const char* name, const Array& got, std::span<const double> expected) {
    if (!got) return;
    const Array actual = Read(got);
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      errors += std::pow(actual.values[i] - expected[i], 2);
      squares += std::pow(expected[i], 2);
    }
    EXPECT_LE(std::sqrt(errors), (dtype() == DType::kBf16 ? 0x1p-6 : 1e-5) * std::sqrt(squares))
        << name;
  }

  void ExpectAsOracle(const RecurrenceArrays& a, const RecurrenceOracle& expected) {
    const RecurrenceShape& s = a.shape;
    const auto like = [&](const Array& t) { return Blank(t.dtype, t.rows, t.cols); };
    const auto gates = [&](const Array& t) {
      return Blank(t.dtype, t.rows, t.cols, /*dense=*/true);
    };
    const Prepared p = Prepare(a);
    const Array out = like(a.v);
    const Array written = s.delta() ? like(a.v) : Array();
    const Array last = like(a.initial);
    const Array states = Blank(s.chunk_heads() * s.value_dim, s.key_dim);
    RunChunked(kernels::Sweep{p.in, p.tables(), a.initial, out, written, states, last});
    ExpectClose("out", out, expected.out);
    ExpectClose("last", last, expected.last);

    const Array dv = like(a.v);
    const Array dstates = like(states);
    const Array dinitial = like(a.initial);
    RunChunked(kernels::SweepBack{p.in, p.tables(), a.dout, a.dlast, dv, dstates, dinitial});
    ExpectClose("dv", dv, expected.dv);
    ExpectClose("dinitial", dinitial, expected.dinitial);

    const Array dq = like(a.q);
    const Array dk = like(a.k);
    const Array dlog_decay = gates(a.log_decay);
    const Array dlog_beta = gates(a.beta);
    const Array dskips = a.skip ? gates(a.beta) : Array();
    RunChunked(kernels::ChunkGradients{p.in, p.factors, written, states, a.dout, dv, dstates, dq,
                                       dk, dlog_decay, dlog_beta, dskips});
    ExpectClose("dq", dq, expected.dq);
    ExpectClose("dk", dk, expected.dk);
    ExpectClose("dlog_decay", dlog_decay, expected.dlog_decay);
    ExpectClose("dlog_beta", dlog_beta, expected.dlog_beta);
    ExpectClose("dskips", dskips, expected.dskips);
  }

  void Check(const RecurrenceShape& s, Decays decays) {
    SCOPED_TRACE(Cat("rule ", static_cast<int>(s.rule), ": ", s.sequences, " x ", s.length,
                     " tokens, ", s.key_heads, " x ", s.key_dim, " keys, ", s.heads, " x ",
                     s.value_dim, " values"));
    const RecurrenceArrays arrays = Draw(s, decays);
    const RecurrenceOracle expected(arrays);
    ExpectAsOracle(arrays, expected);
    if (!OnCuda() || s.ObstacleIn(dtype()) != nullptr) return;
    SCOPED_TRACE("on mma.sync");
    on_mma_ = true;
    ExpectAsOracle(arrays, expected);
    on_mma_ = false;
  }

 private:
  bool on_mma_ = false;
};
LS_INSTANTIATE_KERNEL_SUITE(Recurrence);

TEST_P(Recurrence, MatchesFloat64AtAnyLength) {
  ForRounds(
      [&] {
        for (const RecurrenceRule rule : kRules)
          Check(AnyShape(rule, static_cast<int>(Between(1, 280)), OnCuda() ? 136 : 40), kMild);
      },
      OnCuda() ? 12 : 4);
}

TEST_P(Recurrence, MatchesFloat64UnderStrongDecay) {
  ForRounds(
      [&] {
        for (const RecurrenceRule rule : kRules)
          Check(AnyShape(rule, static_cast<int>(Between(65, 200)), OnCuda() ? 128 : 32), kStrong);
      },
      4);
}

// Under so weak a decay, the first tokens still count at the end.
TEST_P(Recurrence, MatchesFloat64Over32kTokens) {
  ForRounds(
      [&] {
        if (!wide()) return;
        for (const RecurrenceRule rule : kRules)
          Check({rule, 1, 32768, 1, 1, OnCuda() ? 128 : 16, OnCuda() ? 16 : 8}, {-9, 1});
      },
      2);
}

// A state that is carried through a span's summary is the one that a sweep ends with.
TEST_P(Recurrence, ASpanIsAnAffineMap) {
  ForRounds(
      [&] {
        for (const RecurrenceRule rule : kRules) {
          const RecurrenceArrays a =
              Draw(AnyShape(rule, static_cast<int>(Between(3, 90)), OnCuda() ? 128 : 32), kMild);
          const RecurrenceShape& s = a.shape;
          const RecurrenceOracle expected(a);
          const Prepared p = Prepare(a);
          const auto state = [&] { return Blank(DType::kF32, s.sequences, a.initial.cols); };
          const Array transition = Blank(
              DType::kF32, s.sequences, int64_t{s.heads} * (s.delta() ? s.key_dim : 1) * s.key_dim);
          const Array added = state();
          const Array last = state();
          const Array dadded = state();
          const Array dinitial = state();
          Run(kernels::Sweep{
              .in = p.in, .tables = p.tables(), .last = transition, .transition = true});
          Run(kernels::Sweep{.in = p.in, .tables = p.tables(), .last = added});
          Run(kernels::CarryState{a.initial, transition, added, last, s});
          ExpectClose("last", last, expected.last);
          Run(kernels::SweepBack{
              .in = p.in, .tables = p.tables(), .dout = a.dout, .dinitial = dadded});
          Run(kernels::CarryState{a.dlast, transition, dadded, dinitial, s, /*backward=*/true});
          ExpectClose("dinitial", dinitial, expected.dinitial);
        }
      },
      4);
}

}  // namespace
}  // namespace lockstep::test
