#pragma once

#include "kernels/alignment.h"
#include "kernels/fused_matmul.h"
#include "kernels/rowwise.h"

namespace lockstep::kernels {

// y = scale · y + shift · I, for square matrices that stand one below the other.
struct ScaleAndShift {
  static constexpr const char* kName = "scale_and_shift";

  Out y;
  float scale = 1;
  float shift = 0;

  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const int64_t diagonal = row % y.cols;
    ForCols(y.cols, team, [&](int64_t col) {
      StoreAt(y, row, col, scale * LoadAt(y, row, col) + (col == diagonal ? shift : 0));
    });
  }
  LS_SCALARS(scale, shift)
  auto operands() { return std::tie(y); }
};

// y = scale · x·xᵀ + shift · I for each matrix of a stack, or with xᵀ·x if they are tall. Hopper
// multiplies only the tiles on and below the diagonal, and mirrors them.
struct Gram : WithEpilogue<ScaleAndShift> {
  static constexpr const char* kName = "gram";
  static constexpr Traits kTraits = {.kind = KernelKind::kGroupedMatmul};
  static constexpr int64_t kTile = 256;

  static Gram Of(const Tensor& x, const Tensor& y, float scale, float shift) {
    const bool tall = x.rows > y.rows;
    const Matmul gemm = {.a = x,
                         .b = x,
                         .c = y,
                         .transpose_a = tall,
                         .transpose_b = !tall,
                         .batch = y.rows / y.cols};
    return {{{y, scale, shift}, gemm}};
  }

  int64_t bytes() const { return gemm.a.bytes() + y.bytes(); }
  Choice Choose(const Target& target) const {
    const bool fits = target.hopper_kernels && y.dtype == DType::kBf16 && AllWide({gemm.a, y});
    return {fits ? Backend::kHopper : Backend::kUnfused};
  }
  Pricing PricingOn(const Target& target) const {
    if (Choose(target).backend != Backend::kHopper) return {KernelKind::kMatmul, 1, 2};
    const auto tiles = static_cast<double>(CeilDiv(y.cols, kTile));
    return {kTraits.kind, 2 * tiles / (tiles + 1)};
  }
  LS_SCALARS(gemm, scale, shift)
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
