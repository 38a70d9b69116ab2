#pragma once

#include "kernels/route.h"
#include "kernels/rowwise.h"

// The parts of gpt-oss's experts, which have biases and a clamped SwiGLU. Their gates and up
// projections alternate column by column, as they do in its files.
namespace lockstep::kernels {

// (up + 1) · gate · sigmoid(alpha · gate), with the gate at most `limit` and up within ±limit.
struct ClampedSwiGlu {
  float alpha = 0;
  float limit = 0;

  LS_SCALARS(alpha, limit)
};

// y = f(halves + the expert's bias) · weights[entry]. With `dhalves` it is the backward pass, as
// ExpertActivationBackward describes. Rows with a negative entry are left alone.
struct ClampedActivation {
  static constexpr const char* kName = "clamped_activation";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In halves;
  In bias;    // the experts', one below the other
  In starts;  // as in GroupedMatmul, with `first`
  In entries;
  In weights;
  Out y;
  int64_t first = 0;
  ClampedSwiGlu curve;
  Out dhalves;
  Out dweights;

  LS_PORTABLE int64_t ExpertOf(int64_t row) const {
    int64_t low = 0;
    for (int64_t high = starts.rows - 1; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (starts.data<int>()[middle] <= first + row ? low : high) = middle;
    }
    return low;
  }

  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const float weight = weights.data<float>()[entry];
    const int64_t own_bias = ExpertOf(row) * halves.cols;
    float dweight = 0;
    ForCols(y.cols, team, [&](int64_t i) {
      const float raw_gate = LoadAt(halves, row, 2 * i) + Load(bias, own_bias + 2 * i);
      const float raw_up = LoadAt(halves, row, 2 * i + 1) + Load(bias, own_bias + 2 * i + 1);
      // Comparisons let a NaN through, where fminf would hide it.
      const float gate = raw_gate > curve.limit ? curve.limit : raw_gate;
      const float up = 1 + (fabsf(raw_up) > curve.limit ? copysignf(curve.limit, raw_up) : raw_up);
      const float open = Sigmoid(curve.alpha * gate);
      if (dhalves) {
        const float dy = LoadAt(y, row, i);
        const float slope = open + curve.alpha * gate * open * (1 - open);
        dweight += dy * up * gate * open;
        StoreAt(dhalves, row, 2 * i, raw_gate > curve.limit ? 0 : dy * weight * up * slope);
        StoreAt(dhalves, row, 2 * i + 1,
                fabsf(raw_up) > curve.limit ? 0 : dy * weight * gate * open);
      }
      StoreAt(y, row, i, up * gate * open * weight);
    });
    dweight = team.Sum(dweight);
    if (dweights && team.index() == 0) dweights.data<float>()[entry] = dweight;
  }

  LS_SCALARS(first, curve)
  auto operands() { return std::tie(halves, bias, starts, entries, weights, y, dhalves, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Adds the column sums of each group's rows to that group's part of `sums`, in a fixed order.
struct GroupedColumnSum {
  static constexpr const char* kName = "grouped_column_sum";
  static constexpr int64_t kColsOfATask = 32;

  In x;
  In starts;  // as in GroupedMatmul, with `first`
  Out sums;   // f32
  int64_t first = 0;

  LS_PORTABLE int64_t runs() const { return (x.cols + kColsOfATask - 1) / kColsOfATask; }
  int64_t tasks() const { return (starts.rows - 1) * runs(); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t group = task / runs();
    const int64_t begin = starts.data<int>()[group] - first;
    const int64_t end = starts.data<int>()[group + 1] - first;
    ForCols(kColsOfATask, team, [&](int64_t i) {
      const int64_t col = task % runs() * kColsOfATask + i;
      if (col >= x.cols) return;
      float sum = 0;
      for (int64_t row = begin < 0 ? 0 : begin; row < end && row < x.rows; ++row)
        sum += LoadAt(x, row, col);
      sums.data<float>()[group * x.cols + col] += sum;
    });
  }

  LS_SCALARS(first)
  auto operands() { return std::tie(x, starts, sums); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Writes each token's routing weights into a row with a column for every expert, and zeros
// elsewhere. A GEMM of that with the down projections' biases gives their weighted sum.
struct ScatterWeights {
  static constexpr const char* kName = "scatter_weights";

  In choices;
  In weights;
  Out dense;

  int64_t tasks() const { return dense.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    ForCols(dense.cols, team, [&](int64_t expert) {
      float weight = 0;
      for (int j = 0; j < choices.cols; ++j)
        weight += choices.row<int>(row)[j] == expert ? weights.row<float>(row)[j] : 0;
      StoreAt(dense, row, expert, weight);
    });
  }

  auto operands() { return std::tie(choices, weights, dense); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// The gradient of ScatterWeights, which it adds to `dweights`.
struct GatherWeightGradients {
  static constexpr const char* kName = "gather_weight_gradients";

  In choices;
  In ddense;
  Out dweights;

  int64_t tasks() const { return ddense.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    ForCols(choices.cols, team, [&](int64_t j) {
      const int expert = choices.row<int>(row)[j];
      if (expert != kNowhere) dweights.row<float>(row)[j] += LoadAt(ddense, row, expert);
    });
  }

  auto operands() { return std::tie(choices, ddense, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
