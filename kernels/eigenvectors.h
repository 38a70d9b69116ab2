#pragma once

#include "kernels/rowwise.h"

// What the kernels of kernels/refresh.h do with eigenvectors, which are the rows of f32 matrices.
namespace lockstep::kernels {

// Copies the rows or the columns of `from` in the order of falling keys. `to` may have fewer.
struct SortByKeys {
  In keys;
  In from;
  Out to;
  bool columns = false;

  int64_t tasks() const { return keys.size(); }
  template <class Team>
  LS_TASK void Task(int64_t i, Team team) const {
    const float* key = keys.data<float>();
    float ahead = 0;
    ForCols(keys.size(), team, [&](int64_t j) {
      if (key[j] > key[i] || (key[j] == key[i] && j < i)) ++ahead;
    });
    const auto place = static_cast<int64_t>(team.Sum(ahead));
    if (columns) {
      ForCols(to.rows, team, [&](int64_t j) { to.row<float>(j)[place] = from.row<float>(j)[i]; });
    } else if (place < to.rows) {
      ForCols(to.cols, team, [&](int64_t j) { to.row<float>(place)[j] = from.row<float>(i)[j]; });
    }
  }
};

// Makes the largest element of each row positive, whichever sign the library chose.
struct FixSigns {
  Out vectors;

  int64_t tasks() const { return vectors.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    auto* vector = vectors.row<float>(row);
    float above = 0;
    float below = 0;
    ForCols(vectors.cols, team, [&](int64_t i) {
      above = fmaxf(above, vector[i]);
      below = fmaxf(below, -vector[i]);
    });
    above = team.Max(above);
    below = team.Max(below);
    if (below > above) ForCols(vectors.cols, team, [&](int64_t i) { vector[i] = -vector[i]; });
  }
};

// Multiplies each row by (its eigenvalue over the largest + damping)^power. The largest is last.
struct ScaleByEigenvalues {
  In values;
  Out vectors;
  float damping = 0;
  float power = 0;

  int64_t tasks() const { return vectors.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float value = values.data<float>()[row];
    const float share = value > 0 ? value / values.data<float>()[vectors.rows - 1] : 0;
    const float factor = powf(share + damping, power);
    ForCols(vectors.cols, team, [&](int64_t i) { vectors.row<float>(row)[i] *= factor; });
  }
};

}  // namespace lockstep::kernels
