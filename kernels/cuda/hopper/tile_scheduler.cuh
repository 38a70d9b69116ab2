#pragma once

#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/launch.cuh"

// The GEMMs' dynamic persistent tile scheduler. A cluster of two CTAs takes the next tile from an
// atomic counter whenever it is free. So tiles that read the same rows run at about the same time,
// while L2 holds them. Under a static round robin, CTAs drift apart, and a weight gradient's inputs
// come from memory three to five times.
namespace lockstep::kernels::hopper {

struct Tile {
  int group;  // -1 after the last tile
  int begin;  // the group's rows
  int end;
  int row;  // within the group's result
  int col;
};

// Broadcasts the cluster's tiles from CTA 0's producer into both CTAs' shared memory. Slots need no
// empty mbarrier: the producer is never more than the pipeline's stages ahead of any reader.
class TileQueue {
 public:
  static constexpr int kSlots = 8;

  __device__ void Init() {
    for (auto& barrier : posted_) barrier.init(1);
  }

  __device__ void Post(int turn, const Tile& tile) {
    const int slot = turn % kSlots;
    for (int cta = 0; cta < 2; ++cta) {
      posted_[slot].arrive_and_expect_tx(sizeof tile, cta);
      for (int i = 0; i < sizeof tile / 4; ++i) {
        cute::store_shared_remote(reinterpret_cast<const uint32_t*>(&tile)[i],
                                  cute::cast_smem_ptr_to_uint(&tiles_[slot]) + 4 * i,
                                  cute::cast_smem_ptr_to_uint(&posted_[slot]), cta);
      }
    }
  }

  __device__ Tile Take(int turn) const {
    posted_[turn % kSlots].wait(turn / kSlots % 2);
    asm volatile("" ::: "memory");  // the read must stay behind the wait
    return tiles_[turn % kSlots];
  }

 private:
  Tile tiles_[kSlots];
  cutlass::arch::ClusterTransactionBarrier posted_[kSlots];
};

inline __device__ int CtaRank() { return blockIdx.x % 2; }

// The body of a GEMM kernel. `readers` warps, over both CTAs, read each stage.
template <class Cta, int kConsumerRegisters>
__device__ void RunCluster(const auto& params, auto& shared, int readers) {
  constexpr int kStages = decltype(shared.pipeline)::kStages;
  static_assert(kStages + 2 < TileQueue::kSlots);
  if (threadIdx.x < kStages) shared.pipeline.Init(threadIdx.x, readers);
  if (threadIdx.x == 0) shared.tiles.Init();
  cutlass::arch::fence_barrier_init();
  cute::cluster_sync();
  RunWarpSpecialized<kConsumerRegisters>(Cta(params, shared));
  __syncwarp();
  cute::cluster_sync();  // the other CTA may still arrive at this one's mbarriers
}

// Launches a CTA on each usable SM. The tile counter is the first word of the stream's scratch.
template <class SharedStorage, class Params>
void LaunchPersistent(Stream& stream, void (*kernel)(Params), Params params) {
  params.tile_counter = reinterpret_cast<int*>(stream.Scratch(sizeof(int)));
  stream.Zero(params.tile_counter, sizeof(int));
  const int ctas = cuda::UsableSms(stream) / 2 * 2;
  LaunchWithShared<SharedStorage>(stream, kernel, ctas, kThreads, params);
}

}  // namespace lockstep::kernels::hopper
