#pragma once

#include <cmath>

#include "kernels/alignment.h"
#include "kernels/route.h"
#include "kernels/row_groups.h"
#include "kernels/rowwise.h"

// The parts of gpt-oss's experts, which have biases and a clamped SwiGLU. Their gates and up
// projections alternate column by column, as they do in its files.
namespace lockstep::kernels {

// (up + 1) · gate · sigmoid(alpha · gate), with the gate at most `limit` and up within ±limit.
struct ClampedSwiGlu {
  // The function's value, and its slopes.
  struct Point {
    float value;
    float by_gate;
    float by_up;
  };

  // Comparisons let a NaN through, where fminf would hide it.
  LS_PORTABLE Point At(float raw_gate, float raw_up) const {
    const bool gate_clamped = raw_gate > limit;
    const bool up_clamped = fabsf(raw_up) > limit;
    const float gate = gate_clamped ? limit : raw_gate;
    const float up = 1 + (up_clamped ? copysignf(limit, raw_up) : raw_up);
    const float open = Sigmoid(alpha * gate);
    const float glu = gate * open;
    return {up * glu, gate_clamped ? 0 : up * (open + alpha * glu * (1 - open)),
            up_clamped ? 0 : glu};
  }

  float alpha = 0;
  float limit = 0;

  LS_SCALARS(alpha, limit)
};

// y = f(halves + the expert's bias) · weights[entry]. Rows with a negative entry are left alone.
struct ClampedActivation {
  static constexpr const char* kName = "clamped_activation";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In halves;
  In bias;    // dense: the experts', one below the other
  In starts;  // as in GroupedMatmul, with `first`
  In entries;
  In weights;
  Out y;
  int64_t first = 0;
  ClampedSwiGlu curve;

  LS_PORTABLE int64_t ExpertOf(int64_t row) const {
    return RowGroups::Sorted(starts, first, halves.rows).GroupOf(row);
  }
  template <class T>
  LS_PORTABLE const T* BiasOf(int64_t expert) const {
    return bias.data<T>() + expert * halves.cols;
  }
  bool wide() const { return AllWide({halves, bias.Reshaped(1, bias.size()), y}); }

  LS_SCALARS(first, curve)
  auto operands() { return std::tie(halves, bias, starts, entries, weights, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// As in ExpertActivationBackward, y comes as its gradient and leaves as itself.
struct ClampedActivationBackward {
  static constexpr const char* kName = "clamped_activation_backward";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  ClampedActivation forward;
  Out dhalves;   // may be the halves
  Out dweights;  // only at these entries

  bool wide() const { return forward.wide() && AllWide({dhalves}); }

  LS_SCALARS(forward)
  auto operands() { return std::tuple_cat(forward.operands(), std::tie(dhalves, dweights)); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Adds the column sums of each group's rows to that group's part of `sums`, in a fixed order.
struct GroupedColumnSum {
  static constexpr const char* kName = "grouped_column_sum";

  In x;
  In starts;  // as in GroupedMatmul, with `first`
  Out sums;   // f32
  int64_t first = 0;

  // A group's first row in x, which is also the end of the group before.
  LS_PORTABLE int64_t Begin(int64_t group) const {
    return RowGroups::Sorted(starts, first, x.rows).Begin(group);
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
};

}  // namespace lockstep::kernels
