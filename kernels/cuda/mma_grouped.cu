#include "kernels/cuda/mma_grouped.h"

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma.cuh"

// A CTA owns a tile of 128 x 128 of the result, and each of its four warps a quarter. The operands
// pass through a ring of shared-memory stages, which cp.async fills.
namespace lockstep::kernels {
namespace {

constexpr int kSide = RowGroups::kTileRows;
constexpr int kQuarter = kSide / 2;
constexpr int kDepth = 32;
constexpr int kStages = 4;
constexpr int kThreads = 128;
constexpr int kPanel = 8;  // rows of tiles, which L2 holds while all of B goes by

// A stage of one operand. Its depth runs along its rows, or down its columns.
template <bool kAlongRows>
struct Operand {
  // `at` is the tile's first element at depth 0, and `side` and `depth` are what exists from there.
  __device__ void Fetch(const Bf16* at, int64_t stride, int side, int depth, int k) {
    kAlongRows ? tile.Fetch(at + k, stride, side, depth - k)
               : tile.Fetch(at + k * stride, stride, depth - k, side);
  }
  // The block of 16 x 16 at that place. Each eight lanes name one quarter, by the offsets they add.
  __device__ void Load(uint32_t (&to)[4], int side, int k) const {
    kAlongRows ? tile.template Load<false>(to, side + mma::Lane() % 8, k)
               : tile.template Load<true>(to, k + mma::Lane() % 8, side);
  }

  std::conditional_t<kAlongRows, mma::Tile<kSide, kDepth>, mma::Tile<kDepth, kSide>> tile;
};

template <GroupedMatmul::Form kForm>
struct Stages {
  Operand<kForm != GroupedMatmul::kWeightGradient> a[kStages];
  Operand<kForm == GroupedMatmul::kForward> b[kStages];
};

struct Work {
  const Bf16* a;
  const Bf16* b;
  int64_t c_row;
  int rows;  // of the tile that exist
  int depth;
};

template <GroupedMatmul::Form kForm>
__device__ Work WorkOf(const GroupedMatmul& k, const RowGroups& groups, int tile, int col) {
  if constexpr (kForm == GroupedMatmul::kWeightGradient) {
    const int down = CeilDiv(k.a.cols, kSide);
    const int group = tile / down;
    const int top = tile % down * kSide;
    const int64_t begin = groups.Begin(group);
    const int depth = groups.Begin(group + 1) - begin;
    return {k.a.row<Bf16>(begin) + top, k.b.row<Bf16>(begin) + col, group * k.a.cols + top,
            depth == 0 && k.accumulate ? 0 : static_cast<int>(k.a.cols) - top, depth};
  } else {
    const auto [group, first, count] = groups.TileAt(tile);
    const Bf16* b = kForm == GroupedMatmul::kForward ? k.b.row<Bf16>(group * k.c.cols + col)
                                                     : k.b.row<Bf16>(group * k.a.cols) + col;
    return {k.a.row<Bf16>(first), b, first, count, static_cast<int>(k.a.cols)};
  }
}

template <GroupedMatmul::Form kForm>
__global__ void __launch_bounds__(kThreads, 2)
    GroupedOnMma(const __grid_constant__ GroupedMatmul k, const __grid_constant__ RowGroups groups,
                 int down, int across) {
  const int panel = blockIdx.x / (kPanel * across) * kPanel;
  const int height = min(kPanel, down - panel);
  const int in_panel = blockIdx.x - panel * across;
  const int col = in_panel / height * kSide;
  const Work work = WorkOf<kForm>(k, groups, panel + in_panel % height, col);
  if (work.rows <= 0) return;
  const int cols = k.c.cols - col;

  auto& stages = DynamicShared<Stages<kForm>>();
  const auto fetch = [&](int step) {
    if (step * kDepth < work.depth) {
      stages.a[step % kStages].Fetch(work.a, k.a.stride, work.rows, work.depth, step * kDepth);
      stages.b[step % kStages].Fetch(work.b, k.b.stride, cols, work.depth, step * kDepth);
    }
    ptx::CommitFetches();
  };
  const int top = threadIdx.x / 64 * kQuarter;
  const int left = threadIdx.x / 32 % 2 * kQuarter;
  const int low = mma::Lane() / 8 % 2 * 8;
  const int high = mma::Lane() / 16 * 8;
  mma::Accumulator<kQuarter> sums[kQuarter / 16];
  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  for (int step = 0; step * kDepth < work.depth; ++step) {
    mma::AwaitFetchesBut<kStages - 2>();
    fetch(step + kStages - 1);
#pragma unroll
    for (int at = 0; at < kDepth; at += 16) {
      uint32_t a[kQuarter / 16][4];
      uint32_t b[kQuarter / 16][4];
#pragma unroll
      for (int i = 0; i < kQuarter / 16; ++i) {
        stages.a[step % kStages].Load(a[i], top + 16 * i + low, at + high);
        stages.b[step % kStages].Load(b[i], left + 16 * i + high, at + low);
      }
#pragma unroll
      for (int i = 0; i < kQuarter * kQuarter / 256; ++i)
        sums[i / 4].Add16(i % 4 * 2, a[i / 4], b[i % 4]);
    }
  }

#pragma unroll
  for (int i = 0; i < kQuarter / 16; ++i) {
    const int row = top + 16 * i;
    if constexpr (kForm == GroupedMatmul::kWeightGradient) {
      sums[i].Store(k.c.row<float>(work.c_row + row) + col + left, k.c.stride, work.rows - row,
                    cols - left, k.accumulate);
    } else {
      sums[i].Store(k.c.row<Bf16>(work.c_row + row) + col + left, k.c.stride, work.rows - row,
                    cols - left);
    }
  }
}

template <GroupedMatmul::Form kForm>
void LaunchOnMma(const GroupedMatmul& k, Stream& stream) {
  const RowGroups groups = k.row_groups();
  const int down =
      k.IsWeightGradient() ? groups.count * CeilDiv(k.a.cols, kSide) : groups.MostTiles();
  const int across = CeilDiv(k.c.cols, kSide);
  LaunchWithShared<Stages<kForm>>(stream, GroupedOnMma<kForm>, down * across, kThreads, k, groups,
                                  down, across);
}

}  // namespace

void RunOnMma(Stream& stream, const GroupedMatmul& k) {
  using enum GroupedMatmul::Form;
  if (k.form == kForward) return LaunchOnMma<kForward>(k, stream);
  k.form == kInputGradient ? LaunchOnMma<kInputGradient>(k, stream)
                           : LaunchOnMma<kWeightGradient>(k, stream);
}

}  // namespace lockstep::kernels
