#pragma once

#include <cfloat>

#include "kernels/rowwise.h"

// What the kernels of kernels/refresh.h do with eigenvectors, which are the rows of matrices.
namespace lockstep::kernels {

// Below this share of the largest eigenvalue, rounding errors would choose the eigenvectors, and
// they differ from layout to layout. It is also the damping of Anil et al.'s Shampoo.
inline constexpr float kNullShare = 1e-6F;

// What Eigendecompose leaves.
struct Eigenpairs {
  LS_PORTABLE double ShareOf(int64_t row) const {
    const double* value = values.data<double>();
    return value[row] > 0 ? value[row] / value[vectors.rows - 1] : 0;
  }

  Tensor vectors;
  Tensor values;
};

// The products of each pair of x's rows, or of its columns. Sums in f32 would blur the singular
// vectors far more than x's own rounding does, as they square its condition number.
struct GramInF64 {
  static constexpr int64_t kTileRows = 8;
  static constexpr int64_t kTileCols = 32;

  In x;
  Out gram;
  bool columns = false;

  int64_t tasks() const { return CeilDiv(gram.rows, kTileRows) * CeilDiv(gram.cols, kTileCols); }
  template <class Team>
  LS_TASK void Task(int64_t tile, Team team) const {
    const int64_t last = gram.rows - 1;
    const int64_t top = tile / (last / kTileCols + 1) * kTileRows;
    const int64_t left = tile % (last / kTileCols + 1) * kTileCols;
    const int64_t across = columns ? 1 : x.stride;
    const int64_t along = columns ? x.stride : 1;
    for (int64_t j = left + team.index(); j < left + kTileCols && j <= last; j += team.size()) {
      double sums[kTileRows] = {};
      for (int64_t k = 0; k < (columns ? x.rows : x.cols); ++k) {
        const float* at = x.data<float>() + k * along;
        for (int64_t i = 0; i < kTileRows; ++i)
          sums[i] += double{at[(top + i < last ? top + i : last) * across]} * at[j * across];
      }
      for (int64_t i = 0; i < kTileRows; ++i) {
        if (top + i <= last) gram.row<double>(top + i)[j] = sums[i];
      }
    }
  }
};

struct CopyToF64 {
  In from;
  Out to;

  int64_t tasks() const { return to.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    ForCols(to.cols, team, [&](int64_t i) { to.row<double>(row)[i] = from.row<float>(row)[i]; });
  }
};

// Copies the leading eigenvectors to f32. A row of the null space gets fixed normal values instead,
// with a length near 1.
struct TakeEigenvectors {
  Eigenpairs from;
  Out to;

  int64_t tasks() const { return to.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const int64_t rising = from.vectors.rows - 1 - row;
    const bool null = from.ShareOf(rising) < kNullShare;
    const float stddev = 1 / sqrtf(static_cast<float>(to.cols));
    ForCols(to.cols, team, [&](int64_t i) {
      to.row<float>(row)[i] =
          null ? stddev * Normal(row, i) : static_cast<float>(from.vectors.row<double>(rising)[i]);
    });
  }
};

// Copies the rows or the columns of `from` in the order of falling keys.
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
    } else {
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

// Multiplies each row by (its eigenvalue over the largest + kNullShare)^power. The matrix may
// have been rounded to f32, so an eigenvalue within that rounding of zero counts as zero.
struct ScaleByEigenvalues {
  Eigenpairs from;
  Out to;
  float power = 0;

  int64_t tasks() const { return to.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const double share = from.ShareOf(row);
    const double factor = pow((share > FLT_EPSILON ? share : 0) + kNullShare, double{power});
    ForCols(to.cols, team, [&](int64_t i) {
      to.row<float>(row)[i] = static_cast<float>(factor * from.vectors.row<double>(row)[i]);
    });
  }
};

// Makes basis · factor into basis · (factor + shift · I), which has the same eigenvectors. With a
// shift of kNullShare of the largest estimate, power iteration leaves the null space's basis as it
// is.
struct ShiftProduct {
  In estimates;  // of the eigenvalues
  In basis;
  Out product;

  int64_t tasks() const { return product.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    float largest = 0;
    ForCols(estimates.size(), team,
            [&](int64_t i) { largest = fmaxf(largest, Load(estimates, i)); });
    const float shift = kNullShare * team.Max(largest);
    ForCols(product.cols, team,
            [&](int64_t i) { product.row<float>(row)[i] += shift * basis.row<float>(row)[i]; });
  }
};

}  // namespace lockstep::kernels
