#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "kernels/cuda/expert_activation.cuh"
#include "kernels/cuda/hopper/tile_scheduler.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/launch.cuh"

// What a warp does with its strip of a tile's sums. An epilogue has:
//
//   ColumnOf(tile, col)                   the product's column that column `col` of the tile holds
//   Begin(tile, row)                      before the product; what it returns goes to Finish
//   Finish(tile, strip, sums, chunks)
namespace lockstep::kernels::hopper {

inline constexpr int kStripRows = 16;

inline __device__ int Lane() { return threadIdx.x % 32; }

// Some columns of a strip in shared memory, swizzled as the copy engine expects.
struct Chunk {
  __device__ std::byte* At(int row, int byte) { return bytes[row] + (byte ^ (row % 8 * 16)); }

  // Of each 8 columns, a lane has a pair in one of the upper 8 rows, and the pair 8 rows below it.
  template <class T, class Sums>
  __device__ void Fill(const Sums& sums, int first_col) {
#pragma unroll
    for (int i = 0; i < kBoxBytes / sizeof(T) / 4; ++i) {
      const float2 pair = {sums(first_col / 2 + 2 * i), sums(first_col / 2 + 2 * i + 1)};
      std::byte* to = At(i % 2 * 8 + Lane() / 4, (i / 2 * 8 + Lane() % 4 * 2) * sizeof(T));
      if constexpr (std::is_same_v<T, float>) {
        *reinterpret_cast<float2*>(to) = pair;
      } else {
        *reinterpret_cast<__nv_bfloat162*>(to) = __float22bfloat162_rn(pair);
      }
    }
  }

  std::byte bytes[kStripRows][kBoxBytes];
};

// Through the copy engine, which can add as it stores. So nothing waits for a gradient's old sums.
template <class T>
struct Storing {
  static constexpr bool kStacked = std::is_same_v<T, float>;

  explicit Storing(const GroupedMatmul& k)
      : map(kStacked ? StackedMapOf(k.c, k.groups(), kStripRows) : RaggedMapOf(k.c, kStripRows)),
        adds(k.accumulate) {}

  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  static __device__ BoxPlace Begin(const Tile& tile, int row) {
    return kStacked ? BoxPlace{row, tile.group}
                    : BoxPlace::Ragged(tile.begin + row, tile.end, kStripRows);
  }

  template <class Sums>
  __device__ void Finish(const Tile& tile, BoxPlace place, const Sums& sums,
                         Chunk (&chunks)[2]) const {
    constexpr int kCols = kBoxBytes / sizeof(T);
#pragma unroll
    for (int col = 0; col < kTileSide; col += kCols) {
      Chunk& chunk = chunks[col / kCols % 2];
      if (Lane() == 0) cute::tma_store_wait<1>();
      __syncwarp();
      chunk.Fill<T>(sums, col);
      cute::tma_store_fence();
      __syncwarp();
      if (Lane() != 0) continue;
      if (kStacked && adds) {
        cute::SM90_TMA_REDUCE_ADD_3D::copy(&map, &chunk, tile.col + col, place.row, place.plane);
      } else {
        cute::SM90_TMA_STORE_3D::copy(&map, &chunk, tile.col + col, place.row, place.plane);
      }
      cute::tma_store_arrive();
    }
  }

  CUtensorMap map;
  bool adds;
};

// A strip as the activations take it: of each chunk of bf16, a lane has a pack in four of the rows.
struct WeightedStrip {
  using Values = Pack<Bf16, kWide>;
  static constexpr int kCols = kBoxBytes / sizeof(Bf16);
  static constexpr int kTurns = 4;

  template <class Activation>
  __device__ WeightedStrip(const Activation& k, const Tile& tile, int row)
      : first(tile.begin + row), end(tile.end) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      weights[turn] =
          k.weights.template data<float>()[k.entries.template data<int>()[SomeRow(turn)]];
    }
  }

  __device__ int Row(int turn) const { return first + 4 * turn + Lane() / 8; }
  // One that may be read, even past the group's end.
  __device__ int SomeRow(int turn) const { return min(Row(turn), end - 1); }
  static __device__ int Col() { return Lane() % 8 * kWide; }
  static __device__ Values Read(Chunk& chunk, int turn) {
    return Values::Load(
        reinterpret_cast<Bf16*>(chunk.At(4 * turn + Lane() / 8, Col() * sizeof(Bf16))));
  }

  int first;
  int end;
  float weights[kTurns];
};

// A tile's left half is gate, and its right half the same columns of up.
struct Activating {
  static constexpr int kHalf = kTileSide / 2;

  __device__ int ColumnOf(const Tile& tile, int col) const {
    return tile.col / 2 + col % kHalf + col / kHalf * k.y.cols;
  }
  __device__ WeightedStrip Begin(const Tile& tile, int row) const { return {k, tile, row}; }

  template <class Sums>
  __device__ void Finish(const Tile& tile, const WeightedStrip& strip, const Sums& sums,
                         Chunk (&chunks)[2]) const {
#pragma unroll
    for (int first = 0; first < kHalf; first += strip.kCols) {
      __syncwarp();
      chunks[0].Fill<Bf16>(sums, first);
      chunks[1].Fill<Bf16>(sums, kHalf + first);
      __syncwarp();
      const int col = tile.col / 2 + first + strip.Col();
#pragma unroll
      for (int turn = 0; turn < strip.kTurns; ++turn) {
        const int row = strip.Row(turn);
        if (row >= strip.end || col >= k.y.cols) continue;
        const auto gate = strip.Read(chunks[0], turn);
        const auto up = strip.Read(chunks[1], turn);
        gate.Store(k.halves, row, col);
        up.Store(k.halves, row, k.y.cols + col);
        Activate(k, row, col, strip.weights[turn], gate, up);
      }
    }
  }

  ExpertActivation k;
};

// Each tile leaves its share of a weight's gradient in a column of `parts`.
struct Differentiating {
  static __device__ int ColumnOf(const Tile& tile, int col) { return tile.col + col; }
  __device__ WeightedStrip Begin(const Tile& tile, int row) const { return {k, tile, row}; }

  template <class Sums>
  __device__ void Finish(const Tile& tile, const WeightedStrip& strip, const Sums& sums,
                         Chunk (&chunks)[2]) const {
    constexpr int kTurns = WeightedStrip::kTurns;
    const int width = k.y.cols;
    // L2 fetches the whole strip of gate and up, while the first chunk of it is worked on.
    for (int turn = 0; turn < kTurns; ++turn) {
      const int col = min(tile.col + Lane() % 4 * strip.kCols, width - 1) + Lane() / 4 % 2 * width;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(k.halves.row<Bf16>(strip.SomeRow(turn)) + col));
    }
    float dweights[kTurns] = {};
#pragma unroll
    for (int first = 0; first < kTileSide; first += strip.kCols) {
      const int col = tile.col + first + strip.Col();
      uint4 halves[kTurns][2];
#pragma unroll
      for (int i = 0; i < 2 * kTurns; ++i) {
        halves[i / 2][i % 2] = *reinterpret_cast<const uint4*>(
            k.halves.row<Bf16>(strip.SomeRow(i / 2)) + min(col, width - kWide) + i % 2 * width);
      }
      __syncwarp();
      chunks[0].Fill<Bf16>(sums, first);
      __syncwarp();
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (strip.Row(turn) >= strip.end || col >= width) continue;
        const auto half = [&](int i) {
          return WeightedStrip::Values::Load(reinterpret_cast<Bf16*>(&halves[turn][i]));
        };
        dweights[turn] += Differentiate(k, strip.Row(turn), col, strip.weights[turn], half(0),
                                        half(1), strip.Read(chunks[0], turn));
      }
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const float sum = WarpReduce(dweights[turn], Plus{}, 8);
      if (strip.Col() == 0 && strip.Row(turn) < strip.end)
        parts.row<float>(strip.Row(turn))[tile.col / kTileSide] = sum;
    }
  }

  ExpertActivationBackward k;
  Tensor parts;
};

}  // namespace lockstep::kernels::hopper
