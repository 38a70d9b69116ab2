#pragma once

#include "core/initial_law.h"
#include "kernels/random.h"
#include "kernels/rowwise.h"

namespace lockstep::kernels {

// FillNormal with another law in place of the standard normal one.
struct FillDrawn {
  static constexpr const char* kName = "fill_drawn";

  FillNormal fill;
  InitialLaw law;

  int64_t tasks() const { return fill.y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    ForCols(fill.y.cols, team, [&](int64_t col) {
      const float drawn = law.Draw(fill.key, fill.first + row * fill.logical_cols + col);
      fill.y.row<float>(row)[col] = fill.mean + fill.stddev * drawn;
    });
  }

  LS_SCALARS(fill, law.kind, law.low, law.high, law.least)
  auto operands() { return fill.operands(); }
};

}  // namespace lockstep::kernels
