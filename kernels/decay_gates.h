#pragma once

#include "kernels/document_starts.h"
#include "kernels/math.h"
#include "kernels/recurrence.h"
#include "kernels/rowwise.h"
#include "kernels/strip.h"

// The gates of kernels/recurrence.h, from their projections:
//
//   dt = softplus(a + dt_bias), within its limits
//   log_decay = -exp(a_log) · dt, and kForget at a document's first token
//   beta = sigmoid(b), or without b, dt
namespace lockstep::kernels {

struct StepLimits {
  float least = 0;
  float most = INFINITY;

  LS_SCALARS(least, most)
};

// What both passes read.
struct GateInputs {
  static constexpr int kRun = 8;
  static constexpr float kLeastBeta = 1e-15;  // whose square a float still holds

  // One element's gate.
  struct Gate {
    float dt;
    float slope;  // of dt
    float log_decay;
  };

  // `rate` is exp(a_log).
  LS_PORTABLE Gate At(float biased, float rate, bool starts_document) const {
    const float small = Exp(-fabsf(biased));
    const float raw = (biased > 0 ? biased : 0) + log1pf(small);
    const float dt = raw < limits.least ? limits.least : raw > limits.most ? limits.most : raw;
    const float log_decay = -rate * dt;
    return {dt, dt == raw ? (biased > 0 ? 1 : small) / (1 + small) : 0,
            starts_document || log_decay < kForget ? kForget : log_decay};
  }

  int64_t runs() const { return CeilDiv(a.rows, kRun); }
  LS_PORTABLE int channels() const { return static_cast<int>(a.cols / a_log.size()); }  // of a head

  // Calls body(row, gates) for a run's rows.
  template <class Strip, class Body>
  LS_TASK void ForRows(int64_t run, const Strip& strip, const Body& body) const {
    using T = Strip::Type;
    float bias[Strip::kMost];
    float rate[Strip::kMost];
    float values[Strip::kMost];
    ForValues(strip, [&](int i) {
      const int col = static_cast<int>(strip.col()) + (strip.Has(i) ? i : 0);
      bias[i] = dt_bias.data<T>()[col];
      rate[i] = Exp(a_log.data<T>()[col / channels()]);
    });
    for (int64_t row = run * kRun; row < (run + 1) * kRun && row < a.rows; ++row) {
      const auto [token, length] = std::pair<int, int>(row, starts.length);
      const bool first = starts.At(token / length, token % length);
      strip.Load(a.row<T>(row), values);
      body(
          row, [&](int i) { return At(values[i] + bias[i], rate[i], first); }, rate);
    }
  }

  auto operands() { return std::tie(a, b, starts.ends, a_log, dt_bias); }

  In a;  // a column for each head, or for each channel of its keys
  In b;
  DocumentStarts starts;
  In a_log;
  In dt_bias;
  StepLimits limits;

  LS_SCALARS(starts, limits)
};

struct DecayGates {
  static constexpr const char* kName = "decay_gates";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  GateInputs in;
  Out log_decay;
  Out beta;

  StripGrid grid() const { return StripGrid::Over({in.a, log_decay}, in.runs()); }
  template <class Strip>
  LS_TASK void Task(int64_t run, const Strip& strip) const {
    in.ForRows(run, strip, [&](int64_t row, const auto& gate, const float* /*rate*/) {
      float decays[Strip::kMost];
      ForValues(strip, [&](int i) { decays[i] = gate(i).log_decay; });
      strip.Store(decays, log_decay.row<float>(row));
      ForValues(strip, [&](int i) {
        const int64_t head = strip.col() + i;  // the first columns' strips see to beta
        if (!strip.Has(i) || head >= beta.cols) return;
        const float value = in.b ? Sigmoid(in.b.row<typename Strip::Type>(row)[head]) : gate(i).dt;
        beta.row<float>(row)[head] =
            value < GateInputs::kLeastBeta ? GateInputs::kLeastBeta : value;
      });
    });
  }

  LS_SCALARS(in)
  auto operands() { return std::tuple_cat(in.operands(), std::tie(log_decay, beta)); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

struct DecayGatesBackward {
  static constexpr const char* kName = "decay_gates_backward";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  GateInputs in;
  In dlog_decay;
  In dlog_beta;
  Out da;
  Out db;
  // f32 [runs, columns of a]: each run's and each column's share of the two parameters' gradients.
  Out da_logs;
  Out ddt_biases;

  StripGrid grid() const {
    return StripGrid::Over({in.a, dlog_decay, da, da_logs, ddt_biases}, in.runs());
  }
  template <class Strip>
  LS_TASK void Task(int64_t run, const Strip& strip) const {
    using T = Strip::Type;
    float of_log[Strip::kMost];
    float of_bias[Strip::kMost];
    float gradient[Strip::kMost];
    ForValues(strip, [&](int i) { of_log[i] = of_bias[i] = 0; });
    in.ForRows(run, strip, [&](int64_t row, const auto& gate, const float* rate) {
      const float* of_beta = dlog_beta.row<float>(row);
      strip.Load(dlog_decay.row<float>(row), gradient);
      ForValues(strip, [&](int i) {
        const auto [dt, slope, log_decay] = gate(i);
        const float of_decay = log_decay > kForget ? gradient[i] : 0;
        const bool dt_is_beta = !in.b && strip.Has(i) && dt > GateInputs::kLeastBeta;
        gradient[i] =
            slope * ((dt_is_beta ? of_beta[strip.col() + i] / dt : 0) - rate[i] * of_decay);
        of_log[i] += of_decay * log_decay;
        of_bias[i] += gradient[i];
      });
      strip.Store(gradient, da.row<T>(row));
      ForValues(strip, [&](int i) {
        if (const int64_t head = strip.col() + i; strip.Has(i) && head < db.cols)
          db.row<T>(row)[head] = of_beta[head] * Sigmoid(-in.b.row<T>(row)[head]);
      });
    });
    strip.Store(of_log, da_logs.row<float>(run));
    strip.Store(of_bias, ddt_biases.row<float>(run));
  }

  LS_SCALARS(in)
  auto operands() {
    return std::tuple_cat(in.operands(),
                          std::tie(dlog_decay, dlog_beta, da, db, da_logs, ddt_biases));
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// sums[i] += the sum of row i of `x`. Both are f32, and the order is fixed.
struct AddRowSums {
  static constexpr const char* kName = "add_row_sums";

  In x;
  Out sums;

  int64_t tasks() const { return x.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    float sum = 0;
    ForCols(x.cols, team, [&](int64_t col) { sum += x.row<float>(row)[col]; });
    sum = team.Sum(sum);
    if (team.index() == 0) sums.data<float>()[row] += sum;
  }

  auto operands() { return std::tie(x, sums); }
};

}  // namespace lockstep::kernels
