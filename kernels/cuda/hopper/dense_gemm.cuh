#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include <cute/tensor.hpp>

#include "kernels/cuda/hopper/dense_epilogue.cuh"
#include "kernels/cuda/hopper/tile_scheduler.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/matmul.h"

// A product with a long epilogue. A block's two warpgroups take tiles in turn, so that one
// multiplies while the other finishes, and a third loads for them. A pair of blocks shares the
// loads of b. An epilogue has:
//
//   ColumnOf(col, half)   the product's column at which half 0 or 1 of the tile from `col` starts
//   Begin(patch, mailbox)   optional, before the product
//   Finish(patch, mailbox)
namespace lockstep::kernels::hopper::dense {

constexpr int kStages = 4;
constexpr int kThreads = 3 * 128;
constexpr int kPanelBytes = 16 << 20;
static_assert(kStages + 2 < TileQueue::kSlots);

// kTurned: b is [columns, depth].
template <class TypeOfA, class TypeOfB, bool kIsTurned>
struct Form {
  using A = TypeOfA;
  using B = TypeOfB;
  static constexpr bool kTurned = kIsTurned;
  static constexpr int kStep = kBoxBytes / sizeof(A);  // of the depth
};
using Bf16Forward = Form<cutlass::bfloat16_t, cutlass::bfloat16_t, true>;
using Bf16Backward = Form<cutlass::bfloat16_t, cutlass::bfloat16_t, false>;
using Fp8Forward = Form<cutlass::float_e4m3_t, cutlass::float_e4m3_t, true>;
using Fp8Backward = Form<cutlass::float_e5m2_t, cutlass::float_e4m3_t, true>;

struct Shared {
  alignas(1024) std::byte a[kStages][kTileRows * kBoxBytes];
  alignas(1024) std::byte b[kStages][kTileCols * kBoxBytes];
  Mailbox::Room mail;
  cutlass::arch::ClusterTransactionBarrier full[kStages];
  cutlass::arch::ClusterBarrier empty[kStages];
  TileQueue tiles;
};

template <class Epilogue>
struct Work {
  CUtensorMap a, b;
  Epilogue epilogue;
  int steps;  // of one tile
  int down;   // pairs of tiles
  int across;
  int panel;  // pairs of tiles
  int* tickets;
};

template <class F, class Epilogue>
class Block {
 public:
  __device__ Block(const Work<Epilogue>& work, Shared& shared) : work_(work), shared_(shared) {}

  __device__ void Load() {
    for (int turn = 0, ends = 0; ends < 2; ++turn) {
      if (rank() == 0) shared_.tiles.Post(turn, Find(atomicAdd(work_.tickets, 1)));
      const Tile tile = shared_.tiles.Take(turn);
      ends += tile.group < 0;
      for (int i = 0; ends == 0 && i < work_.steps; ++i)
        LoadStep(tile, turn * work_.steps + i, i * F::kStep);
    }
  }

  __device__ void Multiply(int warpgroup) {
    if (warpgroup == 1) PassTheTurn(warpgroup);
    for (int turn = warpgroup;; turn += 2) {
      const Tile tile = shared_.tiles.Take(turn);
      if (tile.group < 0) return;
      Patch patch(tile.row + rank() * kTileRows, tile.col);
      const Mailbox mailbox(shared_.mail);
      if constexpr (requires { work_.epilogue.Begin(patch, mailbox); })
        work_.epilogue.Begin(patch, mailbox);
      MultiplyTile(turn * work_.steps, warpgroup, patch);
      work_.epilogue.Finish(patch, mailbox);
    }
  }

 private:
  static constexpr auto kMajorB = F::kTurned ? cute::GMMA::Major::K : cute::GMMA::Major::MN;

  static __device__ int rank() { return blockIdx.x % 2; }

  static __device__ void AwaitTheTurn(int warpgroup) {
    cutlass::arch::NamedBarrier::sync(256, warpgroup);
  }
  static __device__ void PassTheTurn(int warpgroup) {
    cutlass::arch::NamedBarrier::arrive(256, 1 - warpgroup);
  }

  // Panel after panel of rows, which L2 holds while all of b goes by.
  __device__ Tile Find(int ticket) const {
    const int first = ticket / (work_.panel * work_.across) * work_.panel;
    if (ticket >= work_.down * work_.across) return {-1};
    const int height = min(work_.panel, work_.down - first);
    const int own = ticket - first * work_.across;
    return {.row = (first + own % height) * 2 * kTileRows, .col = own / height * kTileCols};
  }

  __device__ void LoadStep(const Tile& tile, unsigned step, int done) {
    constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    const int stage = step % kStages;
    auto* full = reinterpret_cast<uint64_t*>(&shared_.full[stage]);
    shared_.empty[stage].wait((step / kStages + 1) % 2);
    shared_.full[stage].arrive_and_expect_tx(sizeof shared_.a[0] + sizeof shared_.b[0]);
    cute::SM90_TMA_LOAD_3D::copy(&work_.a, full, kHint, shared_.a[stage], done,
                                 tile.row + rank() * kTileRows, 0);
    const auto load_b = [&](int box_row, int x, int y) {
      cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&work_.b, full, 0b11, kHint,
                                             shared_.b[stage] + box_row * kBoxBytes, x, y, 0);
    };
    if constexpr (F::kTurned) {
      load_b(rank() * kTileCols / 2, done, work_.epilogue.ColumnOf(tile.col, rank()));
    } else {
      for (int col = 0; col < kTileCols; col += F::kStep) {
        load_b(col + rank() * F::kStep / 2, tile.col + col, done + rank() * F::kStep / 2);
      }
    }
  }

  // To the loaders of both blocks.
  __device__ void Release(unsigned step) const {
    shared_.empty[step % kStages].arrive(threadIdx.x % 2, threadIdx.x % 32 < 2);
  }

  __device__ void MultiplyTile(unsigned step, int warpgroup, Patch& patch) {
    using namespace cute;
    using A = typename F::A;
    using B = typename F::B;
    auto mma =
        make_tiled_mma(GMMA::ss_op_selector<A, B, float, Shape<_64, Int<kTileCols>, Int<F::kStep>>,
                                            GMMA::Major::K, kMajorB>());
    const auto a = mma.get_slice(0).partition_fragment_A(
        SharedOperands<A, GMMA::Major::K, kTileRows, kStages>(shared_.a[0]));
    const auto b = mma.get_slice(0).partition_fragment_B(
        SharedOperands<B, kMajorB, kTileCols, kStages>(shared_.b[0]));
    auto sums = partition_fragment_C(mma, Shape<Int<kTileRows>, Int<kTileCols>>{});
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    AwaitTheTurn(warpgroup);
    warpgroup_fence_operand(sums);
#pragma unroll 1
    for (int i = 0; i < work_.steps; ++i, ++step) {
      const int stage = step % kStages;
      shared_.full[stage].wait(step / kStages % 2);
      warpgroup_arrive();
#pragma unroll
      for (int part = 0; part < size<2>(a); ++part) {
        gemm(mma, a(_, _, part, stage), b(_, _, part, stage), sums);
        mma.accumulate_ = GMMA::ScaleOut::One;
      }
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      if (i > 0) Release(step - 1);
    }
    PassTheTurn(warpgroup);
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    Release(step - 1);
    patch.Take(sums);
  }

  const Work<Epilogue>& work_;
  Shared& shared_;
};

template <class F, class Epilogue>
__global__ void __cluster_dims__(2) __launch_bounds__(kThreads, 1)
    Product(const __grid_constant__ Work<Epilogue> work) {
  auto& shared = DynamicShared<Shared>();
  if (threadIdx.x < kStages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(2 * 4);
  }
  if (threadIdx.x == 0) shared.tiles.Initialize();
  cutlass::arch::fence_barrier_init();
  cute::cluster_sync();

  Block<F, Epilogue> block(work, shared);
  const int warp = cutlass::canonical_warp_idx_sync();
  if (warp < 8) {
    cutlass::arch::warpgroup_reg_alloc<240>();
    block.Multiply(warp / 4);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<24>();
    if (warp == 8 && cute::elect_one_sync()) block.Load();
  }
  __syncwarp();
  cute::cluster_sync();  // the other block may still signal this one's barriers
}

// The first word of the stream's scratch is this kernel's.
template <class F, class Epilogue>
void LaunchProduct(const Matmul& k, const Epilogue& epilogue, Stream& stream) {
  LS_CHECK(!k.transpose_a && k.transpose_b == F::kTurned && !k.accumulate);
  const auto steps = static_cast<int>(CeilDiv(k.depth(), F::kStep));
  const Work<Epilogue> work = {
      .a = StackedMapOf(k.a, 1, kTileRows),
      .b = StackedMapOf(k.b, 1, (F::kTurned ? kTileCols : F::kStep) / 2),
      .epilogue = epilogue,
      .steps = steps,
      .down = static_cast<int>(CeilDiv(k.c.rows, 2 * kTileRows)),
      .across = static_cast<int>(CeilDiv(k.c.cols, kTileCols)),
      .panel = std::clamp(kPanelBytes / (2 * kTileRows * kBoxBytes) / steps, 4, 16),
      .tickets = reinterpret_cast<int*>(stream.Scratch(sizeof(int)))};
  stream.Zero(work.tickets, sizeof(int));
  const int blocks = cuda::Attribute(cudaDevAttrMultiProcessorCount) / 2 * 2;
  LaunchWithShared<Shared>(stream, Product<F, Epilogue>, blocks, kThreads, work);
}

}  // namespace lockstep::kernels::hopper::dense
