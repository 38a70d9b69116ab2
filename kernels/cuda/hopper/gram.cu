#include "kernels/cuda/hopper/grouped_gemm.cuh"
#include "kernels/cuda/hopper/hopper.h"

// Gram matrices on the grouped GEMM. A tile below the diagonal is stored twice: by TMA as it is,
// and from the registers as its transpose.
namespace lockstep::kernels::hopper {
namespace {

// Transposes an 8 x 8 block of bf16, of which each quad of the warp holds a row.
__device__ uint32_t TransposeBlock(uint32_t pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

struct GramEpilogue {
  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  static __device__ int Begin(const Tile& /*tile*/, int row) { return row; }

  template <class Accum>
  __device__ void Finish(const Tile& tile, int row, const Accum& acc,
                         StagingBox (&staging)[2]) const {
    const int diagonal = row + accum::LaneRow() - tile.col - accum::LaneCol();
    const auto value = [&](int i) {
      return k.scale * acc(i) + (accum::Col(i) - accum::Row(i) == diagonal ? k.shift : 0);
    };
    StoreStrip<Bf16>(map, tile.col, {row, tile.group}, value, staging);
    if (tile.col == tile.row) return;
    const int to_col = row + Lane() % 2 * 8;
#pragma unroll
    for (int i = 0; i < kGroupedTile / 2; i += 8) {
      const uint4 eight_rows = accum::QuadTransposeWords([&](int j) {
        return TransposeBlock(
            accum::ToBf16x2({k.scale * acc(i + 2 * j), k.scale * acc(i + 2 * j + 1)}));
      });
      const int to_row = tile.col + accum::Col(i) + Lane() % 4 / 2 * 8 + accum::LaneRow();
      if (to_col < k.y.cols)
        *reinterpret_cast<uint4*>(k.y.row<Bf16>(tile.group * k.y.cols + to_row) + to_col) =
            eight_rows;
    }
  }

  CUtensorMap map;
  ScaleAndShift k;
};

}  // namespace

void Run(const Gram& k, Stream& stream) {
  static_assert(Gram::kTile == kGroupedTile);
  const Tensor& x = k.gemm.a;
  const auto side = static_cast<int>(k.y.cols);
  const GroupedResult result = {RowGroups::Equal(x.rows, k.gemm.batch), side, side,
                                GroupedResult::kLowerTriangle};
  const GramEpilogue epilogue = {StackedTensorMap(k.y, k.gemm.batch, kStripRows), k};
  k.gemm.transpose_a ? LaunchGroupedGemm<Form::kWeightGradient>(x, x, result, epilogue, stream)
                     : LaunchGroupedGemm<Form::kForward>(x, x, result, epilogue, stream);
}

}  // namespace lockstep::kernels::hopper
