#pragma once

#include <cmath>

#include "kernels/rowwise.h"

// RMSNorm of rows whose columns lie on several ranks. Each pass is a RowDot, a sum of that over the
// ranks, and one more kernel. `count` is the columns of all ranks together.
namespace lockstep::kernels {

// dots = Σ a · b · weight along each row. `weight` is optional.
struct RowDot {
  static constexpr const char* kName = "row_dot";

  In a;
  In b;
  In weight;
  Out dots;  // f32, a row each

  int64_t tasks() const { return a.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    float dot = 0;
    ForCols(a.cols, team, [&](int64_t i) {
      dot += LoadAt(a, row, i) * LoadAt(b, row, i) * (weight ? Load(weight, i) : 1);
    });
    dot = team.Sum(dot);
    if (team.index() == 0) *dots.row<float>(row) = dot;
  }

  auto operands() { return std::tie(a, b, weight, dots); }
};

// y = norm(x) · weight. With `dy`, y is x's gradient instead, and `terms` gets dy · norm(x), whose
// column sums are the weight's gradient.
struct SplitNorm {
  static constexpr const char* kName = "split_norm";

  In x;
  In weight;
  In squares;  // of x
  Out y;
  float count = 1;
  float eps = 0;
  In dy;
  In dots;  // of dy, x and the weight
  Out terms;

  int64_t tasks() const { return x.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float scale = 1 / sqrtf(*squares.row<float>(row) / count + eps);
    const float pull = dy ? *dots.row<float>(row) * scale / count : 0;
    ForCols(x.cols, team, [&](int64_t i) {
      const float normal = LoadAt(x, row, i) * scale;
      if (!dy) return StoreAt(y, row, i, normal * Load(weight, i));
      const float gradient = LoadAt(dy, row, i);
      StoreAt(terms, row, i, gradient * normal);
      StoreAt(y, row, i, scale * (gradient * Load(weight, i) - normal * pull));
    });
  }

  LS_SCALARS(count, eps)
  auto operands() { return std::tie(x, weight, squares, dy, dots, y, terms); }
};

}  // namespace lockstep::kernels
