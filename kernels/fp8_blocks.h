#pragma once

#include "kernels/activation.h"
#include "kernels/alignment.h"
#include "kernels/fp8.h"
#include "kernels/row_groups.h"
#include "kernels/team.h"

// Block scaling: a matrix in E4M3 with an amax for each run of 128 along a GEMM's depth, in one row
// (1 x 128) or in 128 rows together (128 x 128). Weights keep their layout. All other operands are
// cut along the depth into slabs, which are padded with zeros and stand one below the other:
//
//   matrix [rows, depth]        values [slabs · rows, 128]      amax [slabs, rows or rows / 128]
//   | a0 | a1 | a2 |            | a0 |
//   | b0 | b1 | b2 |            | b0 |  slab 0                  | a0 | b0 |
//                               | a1 |                          | a1 | b1 |
//                               | b1 |  slab 1, and so on       | a2 | b2 |
//
// So a cast writes, and a GEMM reads, whole runs of memory. In a transpose the depth is the
// original's rows, and a slab is one of the tiles of their RowGroups.
namespace lockstep::kernels {

inline constexpr int kFp8Block = RowGroups::kTileRows;

LS_PORTABLE constexpr int64_t Blocks(int64_t elements) { return CeilDiv(elements, kFp8Block); }

// A GEMM's operand.
template <class Access>
struct ScaledBlocks {
  template <class Other>
  operator ScaledBlocks<Other>() const {
    return {Tensor(values), Tensor(amax)};
  }
  LS_PORTABLE explicit operator bool() const { return static_cast<bool>(values); }
  auto operands() { return std::tie(values, amax); }

  Access values;
  Access amax;
};
using InBlocks = ScaledBlocks<In>;
using OutBlocks = ScaledBlocks<Out>;

// Room for the operands that come of some rows, from make(dtype, rows, cols).
template <class Make>
OutBlocks RoomForRows(int64_t rows, int64_t cols, const Make& make) {
  return {make(DType::kE4M3, Blocks(cols) * rows, kFp8Block),
          make(DType::kF32, Blocks(cols), rows)};
}
enum class BlockShape { k1x128, k128x128 };
template <class Make>
OutBlocks RoomForTranspose(const RowGroups& groups, int64_t cols, BlockShape shape,
                           const Make& make) {
  return {make(DType::kE4M3, groups.MostTiles() * cols, kFp8Block),
          make(DType::kF32, groups.MostTiles(), shape == BlockShape::k1x128 ? cols : Blocks(cols))};
}

// A team's work on the values at(0) to at(count - 1) of one run.
template <class At, class Team>
LS_TASK float AmaxOfRun(const At& at, Team team, int count = kFp8Block) {
  float size = 0;
  for (int i = team.index(); i < count; i += team.size()) size = fmaxf(size, fabsf(at(i)));
  return BitCast<float>(AmaxBits(team.Max(size)));
}
template <class At, class Team>
LS_TASK void CastRun(const At& at, float amax, E4M3* to, Team team, int count = kFp8Block) {
  for (int i = team.index(); i < count; i += team.size()) to[i] = at(i) * (E4M3::kMax / amax);
}

// Writes the rows of x, or their transpose, or both, in blocks. Rows of no group are left alone.
struct CastBlocks {
  static constexpr const char* kName = "cast_blocks";

  In x;       // bf16, or E4M3
  In x_amax;  // with E4M3: [rows of x, or slabs; blocks of columns]
  RowGroups groups;
  OutBlocks y;
  OutBlocks transposed;  // whose amax tells the shape of its blocks
  // If present, row r is the row entries[r] / choices of x, as SortChoices left them.
  In entries;
  int choices = 1;

  LS_PORTABLE int64_t SourceRow(int64_t row) const {
    return entries ? entries.data<int>()[row] / choices : row;
  }
  LS_PORTABLE float AmaxOfX(int64_t source_row, int64_t slab, int64_t block) const {
    return x_amax.row<float>(x_amax.rows == x.rows ? source_row : slab)[block];
  }
  LS_PORTABLE bool square() const { return transposed.amax.cols < x.cols; }

  int64_t tasks() const { return groups.MostTiles() * Blocks(x.cols); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t slab = task / Blocks(x.cols);
    const int64_t block = task % Blocks(x.cols);
    const RowGroups::Tile rows = groups.TileAt(slab);
    if (rows.count < 0) return;
    const int64_t left = block * kFp8Block;
    const int cols = static_cast<int>(x.cols - left < kFp8Block ? x.cols - left : kFp8Block);
    const auto at = [&](int r, int c) -> float {
      if (r >= rows.count || c >= cols) return 0;
      const int64_t row = SourceRow(rows.first + r);
      if (!x_amax) return x.row<Bf16>(row)[left + c];
      return x.row<E4M3>(row)[left + c] * (AmaxOfX(row, slab, block) / E4M3::kMax);
    };
    for (int r = 0; y && r < rows.count; ++r) {
      const auto row = [&](int c) { return at(r, c); };
      const float amax = AmaxOfRun(row, team);
      CastRun(row, amax, y.values.row<E4M3>(block * groups.rows + rows.first + r), team);
      y.amax.row<float>(block)[rows.first + r] = amax;
    }
    if (!transposed) return;
    const auto any = [&](int i) { return at(i / cols, i % cols); };
    const float shared = square() ? AmaxOfRun(any, team, rows.count * cols) : 0;
    for (int c = 0; c < cols; ++c) {
      const auto column = [&](int r) { return at(r, c); };
      const float amax = square() ? shared : AmaxOfRun(column, team);
      CastRun(column, amax, transposed.values.row<E4M3>(slab * x.cols + left + c), team);
      transposed.amax.row<float>(slab)[square() ? block : left + c] = amax;
    }
  }

  LS_SCALARS(groups, choices)
  auto operands() {
    return std::tuple_cat(std::tie(x, x_amax, groups.starts, entries), y.operands(),
                          transposed.operands());
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// The cast that transposes each of a parameter's matrices.
template <class Make>
CastBlocks TransposeOfWeights(const InBlocks& weights, int64_t matrices, const Make& make) {
  const RowGroups groups = RowGroups::Equal(weights.values.rows, matrices);
  return {weights.values,
          weights.amax,
          groups,
          {},
          RoomForTranspose(groups, weights.values.cols, BlockShape::k128x128, make)};
}

// An activation or its gradient, and the cast of its result, which may stay unwritten.
template <class Activation>
struct ActivatedCast {
  static constexpr const char* kName = "activation+cast_blocks";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  Activation activation;
  CastBlocks cast;

  int64_t extra_bytes() const { return -2 * cast.x.bytes(); }
  LS_SCALARS(activation, cast)
  auto operands() { return std::tuple_cat(activation.operands(), cast.operands()); }
  void RunUnfused(Stream& stream) const {
    Launch(stream, activation);
    Launch(stream, cast);
  }
  void OnCpu(Stream& stream) const { RunUnfused(stream); }
  void OnCuda(Stream& stream) const;
};

template <>
void ActivatedCast<ActivationForward>::OnCuda(Stream& stream) const;
template <>
void ActivatedCast<ActivationBackward>::OnCuda(Stream& stream) const;

// Rows as they travel between ranks: each is some words, with its values and then its amaxes.
struct PackRows {
  static constexpr const char* kName = "pack_rows";

  static int64_t Words(int64_t cols) { return RoundUp(CeilDiv(cols, 4) + Blocks(cols), kWide); }
  static InBlocks Unpacked(const Tensor& words, int64_t cols) {
    Tensor values = words;
    values.dtype = DType::kE4M3;
    values.cols = cols;
    values.stride *= 4;
    return {values, words.Cols(CeilDiv(cols, 4), Blocks(cols))};
  }

  In x;       // bf16
  Out words;  // f32

  int64_t tasks() const { return x.rows * Blocks(x.cols); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t row = task / Blocks(x.cols);
    const int64_t block = task % Blocks(x.cols);
    const int64_t left = block * kFp8Block;
    const int cols = static_cast<int>(x.cols - left < kFp8Block ? x.cols - left : kFp8Block);
    const auto at = [&](int c) -> float { return x.row<Bf16>(row)[left + c]; };
    const float amax = AmaxOfRun(at, team, cols);
    CastRun(at, amax, reinterpret_cast<E4M3*>(words.row<float>(row)) + left, team, cols);
    words.row<float>(row)[CeilDiv(x.cols, 4) + block] = amax;
  }
  auto operands() { return std::tie(x, words); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
