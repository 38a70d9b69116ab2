#pragma once

#include <cute/tensor.hpp>

#include "kernels/adapted_matmul.h"
#include "kernels/cuda/hopper/dense_epilogue.cuh"
#include "kernels/cuda/hopper/tile_scheduler.cuh"
#include "kernels/cuda/hopper/tma.cuh"

// A persistent ping-pong GEMM, for long epilogues. The consumers take alternate tiles of 128 x 192,
// so that one's epilogue hides behind the other's mainloop. The two CTAs of a cluster take tiles
// that lie one below the other, and share B.
//
//   producer              shared memory, 4 stages      consumers, over time -->
//   TMA ----------------> a: the CTA's 128 rows --+--> 0: | WGMMA 0 | epilogue | WGMMA 2  | ...
//   TMA multicast ------> b: one half ------------+--> 1:           | WGMMA 1  | epilogue | ...
//   the other CTA's ----> b: the other half ------+
//
//   Barrier           Who arrives                                  Who waits
//   tiles[slot]       CTA 0's producer, with the Tile's bytes      producer and tile's consumer
//   full[stage]       the producer, with the bytes of a and all b  the tile's consumer
//   empty[stage]      the tile's 4 consumer warps in both CTAs     the producer
//   named barrier w   the other consumer, its last WGMMA issued    consumer w, before its mainloop
//
// LoRA's product takes further steps along K, after those of a and b. Where the two halves of a
// tile have factors of their own, the second's is loaded from a negative column. TMA fills what
// lies outside with zeros, so shared memory gets the block diagonal.
//
// An epilogue has:
//   ColumnOf(col, half)   the GEMM's column at which half 0 or 1 of the tile from `col` starts
//   Begin(acc, ring)      optional, before the mainloop
//   Finish(acc, ring)
namespace lockstep::kernels::hopper::dense {

constexpr int kStages = 4;
constexpr int kPanelBytes = 16 << 20;
constexpr int kMostPanelRows = 8;  // of tiles; those that run at once then form a square

// With kKMajorB, B is [N, K], and otherwise [K, N].
template <class ElementA, class ElementB, bool kIsKMajorB>
struct Operands {
  using A = ElementA;
  using B = ElementB;
  static constexpr bool kKMajorB = kIsKMajorB;
  static constexpr int kTileK = kBoxBytes / sizeof(A);
};
using Bf16Forward = Operands<cutlass::bfloat16_t, cutlass::bfloat16_t, true>;
using Bf16Backward = Operands<cutlass::bfloat16_t, cutlass::bfloat16_t, false>;
using Fp8Forward = Operands<cutlass::float_e4m3_t, cutlass::float_e4m3_t, true>;
using Fp8Backward = Operands<cutlass::float_e5m2_t, cutlass::float_e4m3_t, true>;

struct SharedStorage {
  alignas(1024) std::byte a[kStages][kTileRows * kBoxBytes];
  alignas(1024) std::byte b[kStages][kTileCols * kBoxBytes];
  StagingRing::Storage ring;
  Pipeline<kStages> pipeline;
  TileQueue tiles;
};

template <class Epilogue>
struct Params {
  CUtensorMap a, b;
  Epilogue epilogue;
  int k_tiles;       // pipeline steps for one tile
  int down, across;  // the result's size, in a cluster's tiles
  int panel;         // how many rows of those tiles L2 holds
  int* tile_counter = nullptr;
  CUtensorMap low, factor;
  int base_k_tiles;  // the steps before the adapter's
  int second_shift;  // the columns of `low` that come before the second half's
};

template <class Ops, class Epilogue>
class Cta {
 public:
  __device__ Cta(const auto& params, SharedStorage& shared) : params_(params), shared_(shared) {}

  __device__ void Produce() {
    for (int turn = 0, ends = 0; ends < 2; ++turn) {
      if (CtaRank() == 0) shared_.tiles.Post(turn, TileAt(atomicAdd(params_.tile_counter, 1)));
      const Tile tile = shared_.tiles.Take(turn);
      ends += tile.group < 0;
      for (int i = 0; ends == 0 && i < params_.k_tiles; ++i)
        LoadKTile(tile, turn * params_.k_tiles + i, i);
    }
  }

  __device__ void Consume(int warp) {
    const int warpgroup = warp / 4;
    const PingPong ping_pong(warpgroup);
    StagingRing ring(shared_.ring, warp);
    for (int turn = warpgroup;; turn += 2) {
      const Tile tile = shared_.tiles.Take(turn);
      if (tile.group < 0) return ring.AwaitStores<0>();
      AccumFragment acc(tile.row + CtaRank() * kTileRows, tile.col);
      if constexpr (requires { params_.epilogue.Begin(acc, ring); })
        params_.epilogue.Begin(acc, ring);
      Mainloop(turn * params_.k_tiles, ping_pong, acc);
      params_.epilogue.Finish(acc, ring);
    }
  }

 private:
  static constexpr auto kMajorB = Ops::kKMajorB ? cute::GMMA::Major::K : cute::GMMA::Major::MN;

  // The rasterisation order: panel after panel of rows, which L2 holds while all of B goes by.
  __device__ Tile TileAt(int index) const {
    const int first = index / (params_.panel * params_.across) * params_.panel;
    if (index >= params_.down * params_.across) return {-1};
    const int height = min(params_.panel, params_.down - first);
    const int own = index - first * params_.across;
    return {.row = (first + own % height) * 2 * kTileRows, .col = own / height * kTileCols};
  }

  __device__ void LoadKTile(const Tile& tile, unsigned step, int k_tile) {
    const bool of_base = k_tile < params_.base_k_tiles;
    const int k = (of_base ? k_tile : k_tile - params_.base_k_tiles) * Ops::kTileK;
    const int stage = shared_.pipeline.Stage(step);
    shared_.pipeline.ProducerAcquire(step);
    auto* full = shared_.pipeline.ProducerExpect(step, sizeof shared_.a[0] + sizeof shared_.b[0]);
    TmaLoad(of_base ? params_.a : params_.low, full, shared_.a[stage], k,
            {tile.row + CtaRank() * kTileRows});
    const auto load_b = [&](int box_row, int col, int row) {
      TmaMulticast(of_base ? params_.b : params_.factor, full,
                   shared_.b[stage] + box_row * kBoxBytes, col, {row});
    };
    if constexpr (Ops::kKMajorB) {
      const int shift = of_base ? 0 : CtaRank() * params_.second_shift;
      load_b(CtaRank() * kTileCols / 2, k - shift, params_.epilogue.ColumnOf(tile.col, CtaRank()));
    } else {
      for (int col = 0; col < kTileCols; col += Ops::kTileK)
        load_b(col + CtaRank() * Ops::kTileK / 2, tile.col + col, k + CtaRank() * Ops::kTileK / 2);
    }
  }

  __device__ void Mainloop(unsigned step, PingPong ping_pong, AccumFragment& acc) {
    using namespace cute;
    using A = typename Ops::A;
    using B = typename Ops::B;
    auto mma = make_tiled_mma(
        GMMA::ss_op_selector<A, B, float, Shape<_64, Int<kTileCols>, Int<Ops::kTileK>>,
                             GMMA::Major::K, kMajorB>());
    const auto a = mma.get_slice(0).partition_fragment_A(
        SwizzledOperands<A, GMMA::Major::K, kTileRows, kStages>(shared_.a[0]));
    const auto b = mma.get_slice(0).partition_fragment_B(
        SwizzledOperands<B, kMajorB, kTileCols, kStages>(shared_.b[0]));
    auto wgmma_acc = partition_fragment_C(mma, Shape<Int<kTileRows>, Int<kTileCols>>{});
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    ping_pong.Wait();
    warpgroup_fence_operand(wgmma_acc);
#pragma unroll 1
    for (int i = 0; i < params_.k_tiles; ++i, ++step) {
      const int stage = shared_.pipeline.Stage(step);
      shared_.pipeline.ConsumerWait(step);
      warpgroup_arrive();
#pragma unroll
      for (int slice = 0; slice < size<2>(a); ++slice) {
        gemm(mma, a(_, _, slice, stage), b(_, _, slice, stage), wgmma_acc);
        mma.accumulate_ = GMMA::ScaleOut::One;
      }
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      if (i > 0) shared_.pipeline.ConsumerReleaseInCluster(step - 1);
    }
    ping_pong.Pass();
    warpgroup_wait<0>();
    warpgroup_fence_operand(wgmma_acc);
    shared_.pipeline.ConsumerReleaseInCluster(step - 1);
    acc.CopyFrom(wgmma_acc);
  }

  const Params<Epilogue>& params_;
  SharedStorage& shared_;
};

template <class Ops, class Epilogue>
__global__ void __cluster_dims__(2) __launch_bounds__(kThreads, 1)
    DenseGemm(const __grid_constant__ Params<Epilogue> params) {
  RunCluster<Cta<Ops, Epilogue>, 240>(params, DynamicShared<SharedStorage>(), /*readers=*/2 * 4);
}

template <class Ops, class Epilogue>
void LaunchDenseGemm(const AdaptedMatmul& gemm, const Epilogue& epilogue, Stream& stream) {
  const Matmul& k = gemm.base;
  LS_CHECK(!k.transpose_a && k.transpose_b == Ops::kKMajorB && !k.accumulate);
  const auto base_k_tiles = static_cast<int>(CeilDiv(k.depth(), Ops::kTileK));
  const int k_tiles = base_k_tiles + static_cast<int>(CeilDiv(gemm.low.cols, Ops::kTileK));
  constexpr int kBoxRowsOfB = (Ops::kKMajorB ? kTileCols : Ops::kTileK) / 2;
  Params<Epilogue> params = {
      .a = StackedTensorMap(k.a, 1, kTileRows),
      .b = StackedTensorMap(k.b, 1, kBoxRowsOfB),
      .epilogue = epilogue,
      .k_tiles = k_tiles,
      .down = static_cast<int>(CeilDiv(k.c.rows, 2 * kTileRows)),
      .across = static_cast<int>(CeilDiv(k.c.cols, kTileCols)),
      .panel = std::clamp(kPanelBytes / (2 * kTileRows * kBoxBytes) / k_tiles, 4, kMostPanelRows),
      .base_k_tiles = base_k_tiles,
      .second_shift = static_cast<int>(gemm.parts > 1 ? gemm.factor.cols : 0)};
  if (gemm.low) {
    params.low = StackedTensorMap(gemm.low, 1, kTileRows);
    params.factor = StackedTensorMap(gemm.factor, 1, kBoxRowsOfB);
  }
  LaunchPersistent<SharedStorage>(stream, DenseGemm<Ops, Epilogue>, params);
}

}  // namespace lockstep::kernels::hopper::dense
