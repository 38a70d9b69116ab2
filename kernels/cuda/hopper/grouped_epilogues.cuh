#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "kernels/cuda/expert_activation.cuh"
#include "kernels/cuda/hopper/accumulator.cuh"
#include "kernels/cuda/hopper/grouped_tiles.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/launch.cuh"

// The grouped GEMM's epilogues. Each warp finishes its own strip, 16 rows of the accumulator,
// through two staging boxes of its own in shared memory. An epilogue has:
//   ColumnOf(tile, col)                 the GEMM's column that column `col` of the tile holds
//   Begin(tile, row)                    before the mainloop; what it returns goes to Finish
//   Prefetch(tile, row)                 optional, shortly before the mainloop ends
//   Finish(tile, strip, acc, staging)
namespace lockstep::kernels::hopper {

inline constexpr int kStripRows = accum::kWarpRows;

inline __device__ int Lane() { return threadIdx.x % 32; }

// Has L2 fetch `kBytes` of each row of a strip, as far as they lie before `end` and within a row.
template <class T, int kBytes>
__device__ void PrefetchStrip(const Tensor& t, int first_row, int end, int first_col) {
  constexpr int kStep = 64 / sizeof(T);  // L2 fetches two sectors at a time
  const T* row = t.row<T>(min(first_row + Lane() / 2, end - 1));
#pragma unroll
  for (int i = 0; i < kBytes / sizeof(T); i += 2 * kStep) {
    const int col = min(first_col + i + Lane() % 2 * kStep, static_cast<int>(t.cols) - 1);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + col));
  }
}

// Some columns of a strip in shared memory, with TMA's 128-byte swizzle.
struct StagingBox {
  __device__ std::byte* At(int row, int byte) { return bytes[row] + (byte ^ (row % 8 * 16)); }

  template <class T, class Accum>
  __device__ void Fill(const Accum& acc, int first_col) {
    const auto pair = [&](int i) {
      return float2{acc(first_col / 2 + i), acc(first_col / 2 + i + 1)};
    };
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < 16; i += 2) {
        const int col = accum::Col(i) + accum::LaneCol();
        *reinterpret_cast<float2*>(At(accum::Row(i) + accum::LaneRow(), col * sizeof(T))) = pair(i);
      }
    } else {
      // One stmatrix stores 16 x 16, of which each lane names a run of 8.
#pragma unroll
      for (int i = 0; i < 32; i += 8) {
        const std::byte* run = At(Lane() % 16, (accum::Col(i) + Lane() / 16 * 8) * sizeof(T));
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         cute::cast_smem_ptr_to_uint(run)),
                     "r"(accum::ToBf16x2(pair(i))), "r"(accum::ToBf16x2(pair(i + 2))),
                     "r"(accum::ToBf16x2(pair(i + 4))), "r"(accum::ToBf16x2(pair(i + 6)))
                     : "memory");
      }
    }
  }

  std::byte bytes[kStripRows][kBoxBytes];
};

// Stores a strip by TMA, which can add as it stores. So no warp waits for a gradient's old value.
template <class T, class Accum>
__device__ void StoreStrip(const CUtensorMap& map, int first_col, BoxCoord place, const Accum& acc,
                           StagingBox (&staging)[2], bool add = false) {
  constexpr int kCols = kBoxBytes / sizeof(T);
#pragma unroll
  for (int col = 0; col < kGroupedTile; col += kCols) {
    StagingBox& box = staging[col / kCols % 2];
    if (Lane() == 0) cute::tma_store_wait<1>();
    __syncwarp();
    box.Fill<T>(acc, col);
    cute::tma_store_fence();
    __syncwarp();
    if (Lane() != 0) continue;
    if (add) {
      cute::SM90_TMA_REDUCE_ADD_3D::copy(&map, &box, first_col + col, place.row, place.plane);
    } else {
      cute::SM90_TMA_STORE_3D::copy(&map, &box, first_col + col, place.row, place.plane);
    }
    cute::tma_store_arrive();
  }
}

// The result as it is: rows in bf16, or a stack of weight gradients in f32.
template <class T>
struct TmaStoreEpilogue {
  static constexpr bool kStacked = std::is_same_v<T, float>;

  template <class Gemm>
  explicit TmaStoreEpilogue(const Gemm& k)
      : map(kStacked ? StackedTensorMap(k.c, k.row_groups().count, kStripRows)
                     : RaggedTensorMap(k.c, kStripRows)),
        c(k.c),
        rows(k.c.rows / k.row_groups().count),
        accumulate(k.accumulate) {}

  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  static __device__ BoxCoord Begin(const Tile& tile, int row) {
    return kStacked ? BoxCoord{row, tile.group}
                    : BoxCoord::Ragged(tile.begin + row, tile.end, kStripRows);
  }

  __device__ void Prefetch(const Tile& tile, int row) const requires kStacked {
    if (!accumulate) return;
    PrefetchStrip<T, kGroupedTile * sizeof(T)>(c, tile.group * rows + row, (tile.group + 1) * rows,
                                               tile.col);
  }

  template <class Accum>
  __device__ void Finish(const Tile& tile, BoxCoord place, const Accum& acc,
                         StagingBox (&staging)[2]) const {
    StoreStrip<T>(map, tile.col, place, acc, staging, kStacked && accumulate);
  }

  CUtensorMap map;
  Tensor c;
  int rows;  // of one group's weight gradient
  bool accumulate;
};

// A strip as the activations take it: of each box of bf16, a lane has a pack in four of the rows.
struct WeightedStrip {
  using Values = Pack<Bf16, kWide>;
  static constexpr int kCols = kBoxBytes / sizeof(Bf16);
  static constexpr int kPasses = 4;

  template <class Activation>
  __device__ WeightedStrip(const Activation& k, const Tile& tile, int row)
      : first(tile.begin + row), end(tile.end) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      weights[pass] =
          k.weights.template data<float>()[k.entries.template data<int>()[SafeRow(pass)]];
    }
  }

  __device__ int Row(int pass) const { return first + 4 * pass + Lane() / 8; }
  // A row that may be read, even past the group's end.
  __device__ int SafeRow(int pass) const { return min(Row(pass), end - 1); }
  static __device__ int Col() { return Lane() % 8 * kWide; }
  template <int N = kWide>
  static __device__ Pack<Bf16, N> Read(StagingBox& box, int pass, int col = Col()) {
    return Pack<Bf16, N>::Load(
        reinterpret_cast<Bf16*>(box.At(4 * pass + Lane() / 8, col * sizeof(Bf16))));
  }

  // Adds up the lanes' terms of each row, into column `col` of `sums`.
  __device__ void StoreSums(const float (&terms)[kPasses], const Tensor& sums, int col) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const float sum = WarpReduce(terms[pass], Plus{}, 8);
      if (Col() == 0 && Row(pass) < end) sums.row<float>(Row(pass))[col] = sum;
    }
  }

  int first;
  int end;
  float weights[kPasses];
};

inline __device__ uint4 LoadRaw(const Bf16* from) { return *reinterpret_cast<const uint4*>(from); }

// A tile's left half is gate, and its right half the same columns of up.
struct SwiGluEpilogue {
  static constexpr int kHalf = kGroupedTile / 2;

  __device__ int ColumnOf(const Tile& tile, int col) const {
    return tile.col / 2 + col % kHalf + col / kHalf * k.y.cols;
  }
  __device__ WeightedStrip Begin(const Tile& tile, int row) const { return {k, tile, row}; }

  template <class Accum>
  __device__ void Finish(const Tile& tile, const WeightedStrip& strip, const Accum& acc,
                         StagingBox (&staging)[2]) const {
#pragma unroll
    for (int first = 0; first < kHalf; first += strip.kCols) {
      __syncwarp();
      staging[0].Fill<Bf16>(acc, first);
      staging[1].Fill<Bf16>(acc, kHalf + first);
      __syncwarp();
      const int col = tile.col / 2 + first + strip.Col();
#pragma unroll
      for (int pass = 0; pass < strip.kPasses; ++pass) {
        const int row = strip.Row(pass);
        if (row >= strip.end || col >= k.y.cols) continue;
        const auto gate = strip.Read(staging[0], pass);
        const auto up = strip.Read(staging[1], pass);
        gate.Store(k.halves, row, col);
        up.Store(k.halves, row, k.y.cols + col);
        Activate(k, row, col, strip.weights[pass], gate, up);
      }
    }
  }

  ExpertActivation k;
};

// Each tile leaves its share of a routing weight's gradient in a column of `parts`.
struct SwiGluBackwardEpilogue {
  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  __device__ WeightedStrip Begin(const Tile& tile, int row) const { return {k, tile, row}; }
  __device__ void Prefetch(const Tile& tile, int row) const {
    for (int half = 0; half < 2; ++half) {
      PrefetchStrip<Bf16, kGroupedTile * sizeof(Bf16)>(k.halves, tile.begin + row, tile.end,
                                                       tile.col + half * k.y.cols);
    }
  }

  template <class Accum>
  __device__ void Finish(const Tile& tile, const WeightedStrip& strip, const Accum& acc,
                         StagingBox (&staging)[2]) const {
    constexpr int kPasses = WeightedStrip::kPasses;
    const int width = k.y.cols;
    float dweights[kPasses] = {};
#pragma unroll
    for (int first = 0; first < kGroupedTile; first += strip.kCols) {
      const int col = tile.col + first + strip.Col();
      uint4 halves[kPasses][2];
#pragma unroll
      for (int i = 0; i < 2 * kPasses; ++i) {
        halves[i / 2][i % 2] = LoadRaw(k.halves.row<Bf16>(strip.SafeRow(i / 2)) +
                                       min(col, width - kWide) + i % 2 * width);
      }
      __syncwarp();
      staging[0].Fill<Bf16>(acc, first);
      __syncwarp();
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (strip.Row(pass) >= strip.end || col >= width) continue;
        dweights[pass] +=
            Differentiate(k, strip.Row(pass), col, strip.weights[pass],
                          WeightedStrip::Values::Of(halves[pass][0]),
                          WeightedStrip::Values::Of(halves[pass][1]), strip.Read(staging[0], pass));
      }
    }
    strip.StoreSums(dweights, parts, tile.col / kGroupedTile);
  }

  ExpertActivationBackward k;
  Tensor parts;
};

}  // namespace lockstep::kernels::hopper
