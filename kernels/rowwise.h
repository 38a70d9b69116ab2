#pragma once

#include "kernels/elementwise_update.h"
#include "kernels/math.h"

// Small kernels that a team runs on one row at a time. Their tensors may be any mix of f32 and
// bf16.
namespace lockstep::kernels {

LS_PORTABLE float LoadAt(const Tensor& t, int64_t row, int64_t col) {
  return Load(t, row * t.stride + col);
}
LS_PORTABLE void StoreAt(const Tensor& t, int64_t row, int64_t col, float value) {
  Store(t, row * t.stride + col, value);
}

// Calls body(col) for this member's share of `cols` columns.
template <class Team, class Body>
LS_TASK void ForCols(int64_t cols, Team team, const Body& body) {
  for (int64_t col = team.index(); col < cols; col += team.size()) body(col);
}

// y = sigmoid(gate) · x, where `gate` has one column. Going backward `x` is the output's gradient,
// y the input's, and `input` the forward pass's x.
struct SigmoidGate {
  static constexpr const char* kName = "sigmoid_gate";

  In x;
  In gate;
  Out y;
  In input;
  Out dgate;

  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float open = Sigmoid(LoadAt(gate, row, 0));
    float dot = 0;
    ForCols(y.cols, team, [&](int64_t i) {
      const float value = LoadAt(x, row, i);
      if (input) dot += value * LoadAt(input, row, i);
      StoreAt(y, row, i, open * value);
    });
    dot = team.Sum(dot);
    if (dgate && team.index() == 0) StoreAt(dgate, row, 0, dot * open * (1 - open));
  }

  auto operands() { return std::tie(x, gate, input, y, dgate); }
};

}  // namespace lockstep::kernels
