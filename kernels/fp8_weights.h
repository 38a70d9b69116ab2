#pragma once

#include "kernels/fp8_blocks.h"

namespace lockstep::kernels {

// Casts master weights to blocks of 128 x 128. The parameter is a stack of matrices, and `masters`
// a flat run of it, which may start and end anywhere.
//
// If a block can lie in several runs, its amax takes two passes, with a sum over the ranks between
// them. Each run adds the 16th power of its own amax to the block's share. Amaxes differ by factors
// of 2, so the sum of fewer than 2^16 such powers tells the largest exactly.
struct CastWeightBlocks {
  static constexpr const char* kName = "cast_weight_blocks";
  static constexpr int kPower = 16;

  In masters;
  Out shares;         // f64, as `amax`: in the first pass alone
  In given;           // `amax`, in the second
  Out amax;           // [matrices · blocks of rows, blocks of columns]: if there is but one pass
  Out y;              // as `masters`; absent in the first pass
  int64_t first = 0;  // the run's first element in the parameter
  int64_t rows = 0;   // of a matrix
  int64_t cols = 0;

  // A band is a row of blocks.
  LS_PORTABLE int64_t BandOf(int64_t element) const {
    return element / cols / rows * Blocks(rows) + element / cols % rows / kFp8Block;
  }

  // The part of a block that lies in the run.
  struct Block {
    int64_t index;  // in the table of amaxes
    int64_t at;     // its first element, as an index in the run, which may be outside it
    int rows;
    int cols;
  };
  LS_PORTABLE Block BlockOf(int64_t task) const {
    const int64_t index = BandOf(first) * Blocks(cols) + task;
    const int64_t band = index / Blocks(cols);
    const int64_t top = band % Blocks(rows) * kFp8Block;
    const int64_t left = index % Blocks(cols) * kFp8Block;
    return {index, (band / Blocks(rows) * rows + top) * cols + left - first,
            static_cast<int>(rows - top < kFp8Block ? rows - top : kFp8Block),
            static_cast<int>(cols - left < kFp8Block ? cols - left : kFp8Block)};
  }
  LS_PORTABLE bool InRun(int64_t at) const { return at >= 0 && at < masters.rows; }

  // The block's amax, from that of the run's part of it. One thread of a task `records`.
  LS_PORTABLE float Settle(const Block& block, float own, bool records) const {
    if (given) return given.data<float>()[block.index];
    if (records && amax) amax.data<float>()[block.index] = own;
    if (records && shares)
      shares.data<double>()[block.index] += own == own ? ldexp(1.0, kPower * ilogbf(own)) : own;
    return own;
  }

  int64_t tasks() const {
    return (BandOf(first + masters.rows - 1) + 1 - BandOf(first)) * Blocks(cols);
  }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const Block block = BlockOf(task);
    const int count = block.rows * block.cols;
    const auto place = [&](int i) { return block.at + i / block.cols * cols + i % block.cols; };
    const auto at = [&](int i) { return InRun(place(i)) ? masters.data<float>()[place(i)] : 0; };
    const float factor = E4M3::kMax / Settle(block, AmaxOfRun(at, team, count), team.index() == 0);
    for (int i = team.index(); y && i < count; i += team.size()) {
      if (InRun(place(i))) y.data<E4M3>()[place(i)] = at(i) * factor;
    }
  }
  LS_SCALARS(first, rows, cols)
  auto operands() { return std::tie(masters, shares, given, amax, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// The amaxes that CastWeightBlocks' summed shares stand for.
struct AmaxOfShares {
  static constexpr const char* kName = "amax_of_shares";

  In shares;
  Out amax;

  int64_t tasks() const { return amax.rows; }
  template <class Team>
  LS_TASK void Task(int64_t band, Team team) const {
    for (int64_t i = band * amax.cols + team.index(); i < (band + 1) * amax.cols;
         i += team.size()) {
      const double sum = shares.data<double>()[i];
      const double exponent = floor(logb(sum) / CastWeightBlocks::kPower);
      amax.data<float>()[i] = sum < INFINITY ? ldexpf(1.75F, static_cast<int>(exponent)) : NAN;
    }
  }
  auto operands() { return std::tie(shares, amax); }
};

}  // namespace lockstep::kernels
