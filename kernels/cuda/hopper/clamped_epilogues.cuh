#pragma once

#include "kernels/cuda/clamped_experts.cuh"
#include "kernels/cuda/hopper/grouped_epilogues.cuh"

// The grouped GEMM's epilogues for experts with biases and a clamped SwiGLU. Gates and up
// projections alternate, so a lane's pack of 8 halves goes with 4 columns of y.
namespace lockstep::kernels::hopper {

struct ClampedEpilogue {
  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  __device__ WeightedStrip Begin(const Tile& tile, int row) const { return {k, tile, row}; }

  template <class Accum>
  __device__ void Finish(const Tile& tile, const WeightedStrip& strip, const Accum& acc,
                         StagingBox (&staging)[2]) const {
    constexpr int kBoxes = kGroupedTile / WeightedStrip::kCols;
    const int width = k.halves.cols;
    const auto col_of = [&](int box) { return tile.col + box * strip.kCols + strip.Col(); };
    uint4 biases[kBoxes];
#pragma unroll
    for (int box = 0; box < kBoxes; ++box)
      biases[box] = LoadRaw(k.BiasOf<Bf16>(tile.group) + min(col_of(box), width - kWide));
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      __syncwarp();
      staging[0].Fill<Bf16>(acc, box * strip.kCols);
      __syncwarp();
#pragma unroll
      for (int pass = 0; pass < strip.kPasses; ++pass) {
        const int row = strip.Row(pass);
        if (row >= strip.end || col_of(box) >= width) continue;
        const auto halves = strip.Read(staging[0], pass);
        halves.Store(k.halves, row, col_of(box));
        Activate(k, row, col_of(box), strip.weights[pass], halves,
                 WeightedStrip::Values::Of(biases[box]));
      }
    }
  }

  ClampedActivation k;
};

// A box of dy goes with two packs of halves for each lane and row. Each tile leaves its share of a
// routing weight's gradient in a column of `parts`.
struct ClampedBackwardEpilogue {
  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  __device__ WeightedStrip Begin(const Tile& tile, int row) const { return {k.forward, tile, row}; }
  __device__ void Prefetch(const Tile& tile, int row) const {
    PrefetchStrip<Bf16, 2 * kGroupedTile * sizeof(Bf16)>(k.forward.halves, tile.begin + row,
                                                         tile.end, 2 * tile.col);
  }

  template <class Accum>
  __device__ void Finish(const Tile& tile, const WeightedStrip& strip, const Accum& acc,
                         StagingBox (&staging)[2]) const {
    constexpr int kPasses = WeightedStrip::kPasses;
    const Tensor& saved = k.forward.halves;
    const int width = saved.cols;
    float dweights[kPasses] = {};
#pragma unroll
    for (int first = 0; first < kGroupedTile; first += strip.kCols) {
      const auto in_box = [&](int pack) { return pack * strip.kCols + strip.Col(); };
      const auto col_of = [&](int pack) { return 2 * (tile.col + first) + in_box(pack); };
      uint4 halves[2][kPasses];
      uint4 biases[2];
#pragma unroll
      for (int pack = 0; pack < 2; ++pack) {
        const int col = min(col_of(pack), width - kWide);
        biases[pack] = LoadRaw(k.forward.BiasOf<Bf16>(tile.group) + col);
#pragma unroll
        for (int pass = 0; pass < kPasses; ++pass)
          halves[pack][pass] = LoadRaw(saved.row<Bf16>(strip.SafeRow(pass)) + col);
      }
      __syncwarp();
      staging[0].Fill<Bf16>(acc, first);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 2 * kPasses; ++i) {
        const int pack = i / kPasses;
        const int pass = i % kPasses;
        if (strip.Row(pass) >= strip.end || col_of(pack) >= width) continue;
        const auto dy = strip.Read<kWide / 2>(staging[0], pass, in_box(pack) / 2);
        dweights[pass] += Differentiate(k, strip.Row(pass), col_of(pack), strip.weights[pass],
                                        WeightedStrip::Values::Of(halves[pack][pass]),
                                        WeightedStrip::Values::Of(biases[pack]), dy);
      }
    }
    strip.StoreSums(dweights, parts, tile.col / kGroupedTile);
  }

  ClampedActivationBackward k;
  Tensor parts;
};

}  // namespace lockstep::kernels::hopper
