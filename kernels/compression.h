#pragma once

#include "kernels/rowwise.h"

// The parts of PowerSGD and DeMo that are no GEMMs. All tensors are f32.
namespace lockstep::kernels {

// Copies the rows of `from`, each scaled to a largest magnitude of 1, and draws normal values in
// place of those that are all zeros.
struct DrawEmptyRows {
  static constexpr const char* kName = "draw_empty_rows";

  In from;
  Out to;
  uint64_t key = 0;

  int64_t tasks() const { return to.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float* old = from.row<float>(row);
    float largest = 0;
    ForCols(to.cols, team, [&](int64_t i) { largest = fmaxf(largest, fabsf(old[i])); });
    largest = team.Max(largest);
    ForCols(to.cols, team, [&](int64_t i) {
      to.row<float>(row)[i] = largest > 0 ? old[i] / largest : Normal(key, row * to.cols + i);
    });
  }
  LS_SCALARS(key)
  auto operands() { return std::tie(from, to); }
};

// Makes a few long rows orthonormal, by Gram-Schmidt twice over. A row that the earlier ones span
// becomes zeros.
struct GramSchmidt {
  static constexpr const char* kName = "gram_schmidt";
  static constexpr bool kTeamIsABlock = true;
  static constexpr float kLeastShare = 1e-10F;  // of its squares, that a row must keep

  Out y;

  int64_t bytes() const { return 4 * y.rows * y.bytes(); }
  static int64_t tasks() { return 1; }
  template <class Team>
  LS_TASK void Task(int64_t /*task*/, Team team) const {
    const auto dot = [&](const float* a, const float* b) {
      double sum = 0;
      ForCols(y.cols, team, [&](int64_t i) { sum += static_cast<double>(a[i]) * b[i]; });
      return team.Sum(static_cast<float>(sum));
    };
    for (int64_t row = 0; row < y.rows; ++row) {
      auto* own = y.row<float>(row);
      const float before = dot(own, own);
      for (int64_t turn = 0; turn < 2 * row; ++turn) {
        const float* other = y.row<float>(turn % row);
        const float share = dot(own, other);
        ForCols(y.cols, team, [&](int64_t i) { own[i] -= share * other[i]; });
      }
      const float after = dot(own, own);
      const float factor = after <= kLeastShare * before ? 0 : 1 / sqrtf(after);
      ForCols(y.cols, team, [&](int64_t i) { own[i] *= factor; });
    }
  }
  auto operands() { return std::tie(y); }
};

// The orthonormal DCT-II, with a row for each frequency.
struct CosineBasis {
  static constexpr const char* kName = "cosine_basis";

  Out y;

  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const auto size = static_cast<float>(y.cols);
    const float scale = sqrtf((row == 0 ? 1.0F : 2.0F) / size);
    ForCols(y.cols, team, [&](int64_t i) {
      const auto turn = static_cast<float>(row * (2 * i + 1) % (4 * y.cols));
      y.row<float>(row)[i] = scale * cosf(1.5707964F * turn / size);
    });
  }
  auto operands() { return std::tie(y); }
};

// Transposes each of the blocks that stand one below the other.
struct TransposeBlocks {
  static constexpr const char* kName = "transpose_blocks";

  In from;
  Out to;

  int64_t tasks() const { return to.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float* column = from.row<float>(row / from.cols * to.cols) + row % from.cols;
    ForCols(to.cols, team, [&](int64_t i) { to.row<float>(row)[i] = column[i * from.stride]; });
  }
  auto operands() { return std::tie(from, to); }
};

// Moves the largest magnitudes of each row of x to `picks`, as pairs of a column and a value, and
// leaves zeros. A NaN counts as the largest, so that other ranks see it.
struct TakeLargest {
  static constexpr const char* kName = "take_largest";

  Out x;
  Out picks;

  int64_t tasks() const { return x.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    auto* values = x.row<float>(row);
    for (int64_t at = 0; at < picks.cols; at += 2) {
      float best = -1;
      int col = 0;
      for (int i = team.index(); i < x.cols; i += team.size()) {
        const float size = fabsf(values[i]) < INFINITY ? fabsf(values[i]) : INFINITY;
        if (size <= best) continue;
        best = size;
        col = i;
      }
      const float best_of_all = team.Max(best);
      col = team.Min(best == best_of_all ? col : INT32_MAX);
      if (col % team.size() != team.index()) continue;
      picks.row<float>(row)[at] = static_cast<float>(col);
      picks.row<float>(row)[at + 1] = values[col];
      values[col] = 0;
    }
  }
  auto operands() { return std::tie(x, picks); }
};

// Gives each element of y the mean of the values other than zero that were picked for it, or zero.
struct MergePicks {
  static constexpr const char* kName = "merge_picks";

  In picks;  // a row for each sender, with its picks of all rows of y
  Out y;
  Out counts;  // like y

  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    auto* sums = y.row<float>(row);
    auto* count = counts.row<float>(row);
    ForCols(y.cols, team, [&](int64_t i) { sums[i] = count[i] = 0; });
    const int64_t length = picks.cols / y.rows;
    for (int64_t sender = 0; sender < picks.rows; ++sender) {
      const float* pairs = picks.row<float>(sender) + row * length;
      for (int64_t at = 0; at < length; at += 2) {
        const auto col = static_cast<int>(pairs[at]);
        if (col % team.size() != team.index() || pairs[at + 1] == 0) continue;
        sums[col] += pairs[at + 1];
        ++count[col];
      }
    }
    ForCols(y.cols, team, [&](int64_t i) { sums[i] /= fmaxf(count[i], 1); });
  }
  auto operands() { return std::tie(picks, y, counts); }
};

}  // namespace lockstep::kernels
