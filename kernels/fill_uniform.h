#pragma once

#include <tuple>

#include "core/random.h"
#include "kernels/kernel.h"

namespace lockstep::kernels {

// Fills y with its rectangle of a logical matrix whose values are uniform within ±bound.
struct FillUniform {
  static constexpr const char* kName = "fill_uniform";

  Out y;  // f32
  uint64_t key = 0;
  int64_t first = 0;  // the logical index of y[0, 0]
  int64_t logical_cols = 0;
  float bound = 0;

  LS_PORTABLE void Fill(int64_t row, int64_t col) const {
    const RandomWords random = Philox(key, first + row * logical_cols + col, 0);
    y.row<float>(row)[col] = (2 * Uniform(random.word[0]) - 1) * bound;
  }

  LS_SCALARS(key, first, logical_cols, bound)
  auto operands() { return std::tie(y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
