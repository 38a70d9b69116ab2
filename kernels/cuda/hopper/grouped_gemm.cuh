#pragma once

#include <cutlass/arch/reg_reconfig.h>
#include <cute/tensor.hpp>

#include "kernels/cuda/hopper/grouped_epilogues.cuh"
#include "kernels/cuda/hopper/tile_scheduler.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/launch.cuh"

// The grouped products, from CUTLASS's matrix instructions, copies and barriers. A pair of blocks
// shares a tile and its loads of b. Each block has two warpgroups that multiply a band of 64 rows
// each, and a third that loads for them.
namespace lockstep::kernels::hopper {

using Input = cutlass::bfloat16_t;
using Form = GroupedMatmul::Form;

constexpr int kBox = 64;  // the side of one load: the height of a band, and the depth of a step
constexpr int kStages = 4;
constexpr int kWarps = 8;  // that multiply

constexpr int kThreads = 32 * (kWarps + 4);
static_assert(kStages + 2 < TileQueue::kSlots);

struct Shared {
  alignas(1024) Input a[kStages][2][kBox * kBox];
  alignas(1024) Input b[kStages][kTileSide / kBox][kBox * kBox];
  alignas(1024) Chunk chunks[kWarps][2];
  cutlass::arch::ClusterTransactionBarrier full[kStages];
  cutlass::arch::ClusterBarrier empty[kStages];
  TileQueue tiles;
};

template <class Epilogue>
struct Work {
  CUtensorMap a, b;
  Epilogue epilogue;
  GroupedMatmul k;
  int* tickets;
};

template <Form kForm, class Epilogue>
class Block {
 public:
  __device__ Block(const Work<Epilogue>& work, Shared& shared) : work_(work), shared_(shared) {}

  __device__ void Load() {
    TileFinder finder;
    for (int turn = 0;; ++turn) {
      if (rank() == 0) shared_.tiles.Post(turn, finder.Find(work_.k, atomicAdd(work_.tickets, 1)));
      const Tile tile = shared_.tiles.Take(turn);
      if (tile.group < 0) return;
      for (int done = 0; done < Depth(tile); done += kBox, ++step_) LoadStep(tile, done);
    }
  }

  __device__ void Multiply(int warp) {
    auto sums = partition_fragment_C(Mma{}, cute::Shape<cute::_64, cute::_256>{});
    for (int turn = 0;; ++turn) {
      const Tile tile = shared_.tiles.Take(turn);
      if (tile.group < 0) return cute::tma_store_wait<0>();
      const int band = BandOf(tile, warp / 4);
      if (kSums || tile.begin + band < tile.end) {
        const auto strip = work_.epilogue.Begin(tile, band + warp % 4 * kStripRows);
        MultiplyTile(tile, warp / 4, sums);
        work_.epilogue.Finish(tile, strip, sums, shared_.chunks[warp]);
      } else {
        PassOver(tile);
      }
    }
  }

 private:
  static constexpr bool kSums = kForm == GroupedMatmul::kWeightGradient;
  // Whether an operand's depth runs along its rows, or down its columns.
  static constexpr auto kMajorA = kSums ? cute::GMMA::Major::MN : cute::GMMA::Major::K;
  static constexpr auto kMajorB =
      kForm == GroupedMatmul::kForward ? cute::GMMA::Major::K : cute::GMMA::Major::MN;
  using Mma =
      decltype(cute::make_tiled_mma(cute::SM90_64x256x16_F32BF16BF16_SS<kMajorA, kMajorB>{}));

  static __device__ int rank() { return blockIdx.x % 2; }
  // The blocks take turns, so a tile that is half empty takes about half the time.
  static __device__ int BandOf(const Tile& tile, int warpgroup) {
    return tile.row + (2 * warpgroup + rank()) * kBox;
  }
  // An empty group's gradient takes one step, of zeros.
  __device__ int Depth(const Tile& tile) const {
    return kSums ? max(tile.end - tile.begin, 1) : static_cast<int>(work_.k.a.cols);
  }

  __device__ void LoadStep(const Tile& tile, int done) {
    constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    const int stage = step_ % kStages;
    auto* full = reinterpret_cast<uint64_t*>(&shared_.full[stage]);
    shared_.empty[stage].wait((step_ / kStages + 1) % 2);
    shared_.full[stage].arrive_and_expect_tx(sizeof shared_.a[0] + sizeof shared_.b[0]);
    for (int i = 0; i < 2; ++i) {
      const int band = BandOf(tile, i);
      const BoxPlace rows = BoxPlace::Ragged(tile.begin + (kSums ? done : band), tile.end, kBox);
      cute::SM90_TMA_LOAD_3D::copy(&work_.a, full, kHint, shared_.a[stage][i], kSums ? band : done,
                                   rows.row, rows.plane);

      const int box = 2 * rank() + i;
      const int col = work_.epilogue.ColumnOf(tile, box * kBox);
      const bool turned = kForm == GroupedMatmul::kForward;
      const BoxPlace of_b = kSums ? rows : BoxPlace{turned ? col : done, tile.group};
      cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&work_.b, full, 0b11, kHint, shared_.b[stage][box],
                                             turned ? done : col, of_b.row, of_b.plane);
    }
  }

  __device__ int AwaitStage() const {
    shared_.full[step_ % kStages].wait(step_ / kStages % 2);
    return step_ % kStages;
  }
  // To the loaders of both blocks.
  __device__ void Release(int step) const {
    shared_.empty[step % kStages].arrive(threadIdx.x % 2, threadIdx.x % 32 < 2);
  }

  __device__ void PassOver(const Tile& tile) {
    for (int done = 0; done < Depth(tile); done += kBox) {
      AwaitStage();
      Release(step_++);
    }
  }

  template <class Sums>
  __device__ void MultiplyTile(const Tile& tile, int warpgroup, Sums& sums) {
    using namespace cute;
    Mma mma;
    const auto a = mma.get_slice(0).partition_fragment_A(
        SharedOperands<Input, kMajorA, kBox, 2 * kStages>(shared_.a[0][0]));
    const auto b = mma.get_slice(0).partition_fragment_B(
        SharedOperands<Input, kMajorB, kTileSide, kStages>(shared_.b[0][0]));
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    warpgroup_fence_operand(sums);
    for (int done = 0; done < Depth(tile); done += kBox, ++step_) {
      const int stage = AwaitStage();
      warpgroup_arrive();
#pragma unroll
      for (int i = 0; i < kBox / 16; ++i) {
        gemm(mma, a(_, _, i, 2 * stage + warpgroup), b(_, _, i, stage), sums);
        mma.accumulate_ = GMMA::ScaleOut::One;
      }
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      if (done > 0) Release(step_ - 1);
    }
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    Release(step_ - 1);
  }

  const Work<Epilogue>& work_;
  Shared& shared_;
  int step_ = 0;  // over all tiles
};

template <Form kForm, class Epilogue>
__global__ void __cluster_dims__(2) __launch_bounds__(kThreads, 1)
    GroupedProduct(const __grid_constant__ Work<Epilogue> work) {
  auto& shared = DynamicShared<Shared>();
  if (threadIdx.x < kStages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(2 * kWarps);
  }
  if (threadIdx.x == 0) shared.tiles.Initialize();
  cutlass::arch::fence_barrier_init();
  cute::cluster_sync();

  Block<kForm, Epilogue> block(work, shared);
  const int warp = cutlass::canonical_warp_idx_sync();
  if (warp < kWarps) {
    cutlass::arch::warpgroup_reg_alloc<224>();
    block.Multiply(warp);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<56>();
    if (warp == kWarps && cute::elect_one_sync()) block.Load();
  }
  __syncwarp();
  cute::cluster_sync();  // the other block may still signal this one's barriers
}

// The first word of the stream's scratch is this kernel's.
template <Form kForm, class Epilogue>
void LaunchProduct(const GroupedMatmul& k, const Epilogue& epilogue, Stream& stream) {
  const Work<Epilogue> work = {.a = RaggedMapOf(k.a, kBox),
                               .b = kForm == GroupedMatmul::kWeightGradient
                                        ? RaggedMapOf(k.b, kBox)
                                        : StackedMapOf(k.b, k.groups(), kBox),
                               .epilogue = epilogue,
                               .k = k,
                               .tickets = reinterpret_cast<int*>(stream.Scratch(sizeof(int)))};
  stream.Zero(work.tickets, sizeof(int));
  const int blocks = cuda::Attribute(cudaDevAttrMultiProcessorCount) / 2 * 2;
  LaunchWithShared<Shared>(stream, GroupedProduct<kForm, Epilogue>, blocks, kThreads, work);
}

}  // namespace lockstep::kernels::hopper
