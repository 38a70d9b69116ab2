#pragma once

#include "kernels/cuda/hopper/accumulator.cuh"
#include "kernels/cuda/pack.cuh"

// What the dense GEMM's epilogues work with.
namespace lockstep::kernels::hopper::dense {

inline constexpr int kTileRows = 128;
inline constexpr int kTileCols = 192;

using Values = Pack<Bf16, kWide>;

// One thread's share of a tile, which is two WGMMA accumulators, one below the other.
class AccumFragment {
 public:
  static constexpr int kRows = 4;
  static constexpr int kPairs = kTileCols / 8;  // of a row
  static constexpr int kPacks = kPairs / 4;

  __device__ AccumFragment(int tile_row, int tile_col) : tile_row_(tile_row), tile_col_(tile_col) {}

  template <class Accum>
  __device__ void CopyFrom(const Accum& wgmma_acc) {
    ForEachPair([&](int r, int j, float2& pair) {
      const int at = r / 2 * 4 * kPairs + accum::Register(r % 2, j);
      pair = {wgmma_acc(at), wgmma_acc(at + 1)};
    });
  }

  template <class Body>
  __device__ void ForEachPair(const Body& body) {
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) body(r, j, pairs_[r][j]);
    }
  }

  __device__ int tile_row() const { return tile_row_; }
  __device__ int tile_col() const { return tile_col_; }
  static __device__ int warp() { return threadIdx.x / 32 % 4; }
  __device__ int Row(int r) const {
    return tile_row_ + r / 2 * 64 + warp() * accum::kWarpRows + accum::Row(2 * r) +
           accum::LaneRow();
  }
  // The columns of pairs and of packs count from the tile's first column.
  static __device__ int ColOfPair(int j) { return 8 * j + accum::LaneCol(); }
  static __device__ int ColOfPack(int p) { return 32 * p + accum::LanePackCol(); }

  __device__ uint4 Packed(int r, int p, float scale = 1) const {
    return accum::QuadTranspose([&](int i) {
      return float2{pairs_[r][4 * p + i].x * scale, pairs_[r][4 * p + i].y * scale};
    });
  }

 private:
  int tile_row_;
  int tile_col_;
  float2 pairs_[kRows][kPairs];
};

// One thread's ring of packs in shared memory, which cp.async fills in the background. Loads into
// registers cannot be awaited one by one, since the hardware's scoreboard counts them together.
class CpAsyncRing {
 public:
  static constexpr int kSlots = 16;
  static constexpr int kOwners = 256;
  using Storage = uint4[kSlots][kOwners];

  __device__ explicit CpAsyncRing(Storage& storage) : own_(&storage[0][threadIdx.x]) {}

  __device__ void Prefetch(int slot, const Bf16* from) const {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(
                     static_cast<uint32_t>(__cvta_generic_to_shared(own_ + slot * kOwners))),
                 "l"(from)
                 : "memory");
  }
  static __device__ void CommitGroup() { asm volatile("cp.async.commit_group;"); }
  template <int kPending>
  static __device__ void WaitGroup() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  }
  __device__ uint4 operator[](int slot) const { return own_[slot * kOwners]; }

 private:
  uint4* own_;
};

// An epilogue's results are too many for L2, and would only push the GEMM's operands out. A
// branch around the store would keep the work on one pack from overlapping that on the next.
inline __device__ void StoreStreaming(bool inside, const uint4& raw, const Tensor& to, int row,
                                      int col) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v4.u32 [%1], {%2, %3, %4, %5}; }" ::
          "r"(int{inside}),
      "l"(to.row<Bf16>(row) + col), "r"(raw.x), "r"(raw.y), "r"(raw.z), "r"(raw.w));
}

}  // namespace lockstep::kernels::hopper::dense
