#pragma once

#include "kernels/fp8_blocks.h"
#include "kernels/grouped_matmul.h"

namespace lockstep::kernels {

// One group's part of an operand in blocks, whichever its layout.
struct BlockView {
  LS_PORTABLE const float* AmaxAt(int64_t row, int64_t slab) const {
    return amax + slab * amax_of_slabs + row / rows_of_a_block * amax_of_rows;
  }
  LS_PORTABLE float At(int64_t row, int64_t k) const {
    const int64_t slab = k / kFp8Block;
    return values[slab * of_slabs + row * of_rows + k % kFp8Block] *
           (*AmaxAt(row, slab) / E4M3::kMax);
  }

  const E4M3* values;
  int64_t of_slabs;  // strides
  int64_t of_rows;
  const float* amax;
  int64_t amax_of_slabs;
  int64_t amax_of_rows;
  int rows_of_a_block;
};

// A GroupedMatmul of operands in blocks; a dense layer is one group. `a` has blocks of 1 x 128, and
// `b` of 128 x 128. Each slab's product is scaled, and added in f32.
//
//   Form             a                          b
//   kForward         the rows                   the weights
//   kInputGradient   the rows' gradient         the weights' transpose
//   kWeightGradient  that gradient's transpose  the rows' transpose
struct BlockMatmul {
  static constexpr const char* kName = "block_matmul";
  static constexpr Traits kTraits = {.kind = KernelKind::kGroupedMatmul, .can_overwrite = true};
  using Form = GroupedMatmul::Form;

  InBlocks a;
  InBlocks b;
  RowGroups groups;
  Out c;  // bf16, or f32 for kWeightGradient
  Form form = Form::kForward;
  int64_t expected_rows = 0;  // in all groups together
  bool accumulate = false;    // only for kWeightGradient
  In bias;                    // optional, and only for kForward
  bool deterministic = true;  // if not, a dense weight gradient may be summed in any order

  RowGroups row_groups() const { return groups; }
  LS_PORTABLE bool IsWeightGradient() const { return form == Form::kWeightGradient; }
  // The first slab of each operand for a group.
  LS_PORTABLE int64_t SlabOfA(int64_t group) const {
    return IsWeightGradient() ? groups.FirstTile(group) : 0;
  }
  LS_PORTABLE int64_t SlabOfB(int64_t group) const {
    return IsWeightGradient() ? groups.FirstTile(group) : group * a.amax.rows;
  }
  LS_PORTABLE BlockView ViewOfA(int64_t group) const {
    const int64_t slab = SlabOfA(group);
    const int64_t row = IsWeightGradient() ? 0 : groups.Begin(group);
    return {a.values.row<E4M3>(slab * a.amax.cols + row),
            a.amax.cols * kFp8Block,
            kFp8Block,
            a.amax.row<float>(slab) + row,
            a.amax.stride,
            1,
            1};
  }
  LS_PORTABLE BlockView ViewOfB(int64_t group) const {
    if (form == Form::kForward) {
      return {b.values.row<E4M3>(group * c.cols),
              kFp8Block,
              b.values.stride,
              b.amax.row<float>(group * Blocks(c.cols)),
              1,
              b.amax.stride,
              kFp8Block};
    }
    const int64_t slab = SlabOfB(group);
    return {b.values.row<E4M3>(slab * c.cols),
            c.cols * kFp8Block,
            kFp8Block,
            b.amax.row<float>(slab),
            b.amax.stride,
            1,
            kFp8Block};
  }

  double flops() const {
    const int64_t width = IsWeightGradient() ? a.amax.cols : a.amax.rows * kFp8Block;
    return 2.0 * static_cast<double>(expected_rows) * static_cast<double>(width * c.cols);
  }
  int64_t extra_bytes() const { return accumulate ? c.bytes() : 0; }
  // The runs of rows into which Hopper cuts a dense weight gradient, so that a small one has tiles
  // for all SMs (split-K).
  int Splits() const;
  Choice Choose(const Target& target) const;
  Pricing PricingOn(const Target& target) const;
  int64_t ScratchBytes(const Target& target) const;

  LS_SCALARS(groups, form, expected_rows, accumulate, deterministic)
  auto operands() {
    return std::tuple_cat(a.operands(), b.operands(), std::tie(groups.starts, bias, c));
  }
  // Group after group, through copies in bf16, which holds every value.
  void Emulate(Stream& stream) const;
  void OnCpu(Stream& stream) const { Emulate(stream); }
  void OnCuda(Stream& stream) const;
};

// A step of BlockMatmul::Emulate.
struct WidenBlocks {
  BlockView x;
  Tensor y;

  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    for (int64_t k = team.index(); k < y.cols; k += team.size()) y.row<Bf16>(row)[k] = x.At(row, k);
  }
};

}  // namespace lockstep::kernels
