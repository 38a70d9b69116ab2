#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

// The mean of a vocabulary table's rows, at which new tokens start. Their logits are then the mean
// of the old ones, so they take little probability from those. Every rank that needs it sums the
// whole table in order, so its bits do not depend on the layout.
class MeanRow {
 public:
  explicit MeanRow(int64_t cols) : sums_(cols) {}

  // Whole rows.
  void Add(std::span<const float> values) {
    for (size_t first = 0; first < values.size(); first += sums_.size(), ++rows_) {
      for (size_t col = 0; col < sums_.size(); ++col) sums_[col] += values[first + col];
    }
  }

  // Fills rows of `cols` values each, which start at the table's column `first_col`.
  void Fill(std::span<float> rows, int64_t first_col, int64_t cols) const {
    for (int64_t i = 0; i < std::ssize(rows); ++i)
      rows[i] = static_cast<float>(sums_[first_col + i % cols] / static_cast<double>(rows_));
  }

 private:
  std::vector<double> sums_;
  int64_t rows_ = 0;
};

}  // namespace lockstep
