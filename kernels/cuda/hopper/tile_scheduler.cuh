#pragma once

#include <cutlass/arch/barrier.h>
#include <cute/arch/cluster_sm90.hpp>

#include "kernels/grouped_matmul.h"

// A pair of blocks takes the next tile whenever it is free. So tiles that read the same rows run at
// about the same time, while L2 holds them. Under a fixed turn, blocks drift apart, and a weight
// gradient's inputs come from memory three to five times.
namespace lockstep::kernels::hopper {

inline constexpr int kTileSide = 256;

struct Tile {
  int group;  // -1 after the last tile
  int begin;  // the group's rows
  int end;
  int row;  // within the group's result
  int col;
};

// In the shared memory of both blocks. The loader that writes is never more than its stages ahead
// of any reader, so a slot is free long before its turn comes again.
class TileQueue {
 public:
  static constexpr int kSlots = 8;

  __device__ void Initialize() {
    for (auto& barrier : posted_) barrier.init(1);
  }

  __device__ void Post(int turn, const Tile& tile) {
    const int slot = turn % kSlots;
    for (int block = 0; block < 2; ++block) {
      posted_[slot].arrive_and_expect_tx(sizeof tile, block);
      for (int i = 0; i < sizeof tile / 4; ++i) {
        cute::store_shared_remote(reinterpret_cast<const uint32_t*>(&tile)[i],
                                  cute::cast_smem_ptr_to_uint(&tiles_[slot]) + 4 * i,
                                  cute::cast_smem_ptr_to_uint(&posted_[slot]), block);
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

// Turns rising tickets into tiles: group after group, and row after row of each result.
class TileFinder {
 public:
  __device__ Tile Find(const GroupedMatmul& k, int ticket) {
    const int across = (static_cast<int>(k.c.cols) + kTileSide - 1) / kTileSide;
    for (; group_ < k.groups(); ++group_) {
      const int begin = k.Clamped(k.starts.data<int>()[group_]);
      const int end = k.Clamped(k.starts.data<int>()[group_ + 1]);
      int rows = end - begin;
      if (k.form == GroupedMatmul::kWeightGradient && (rows > 0 || !k.accumulate)) rows = k.a.cols;
      const int tiles = (rows + kTileSide - 1) / kTileSide * across;
      if (const int own = ticket - earlier_; own < tiles) {
        return {group_, begin, end, own / across * kTileSide, own % across * kTileSide};
      }
      earlier_ += tiles;
    }
    return {-1};
  }

 private:
  int group_ = 0;
  int earlier_ = 0;  // tiles of the groups before
};

}  // namespace lockstep::kernels::hopper
