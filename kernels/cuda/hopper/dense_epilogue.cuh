#pragma once

#include "kernels/cuda/hopper/accumulator.cuh"
#include "kernels/cuda/pack.cuh"

namespace lockstep::kernels::hopper::dense {

inline constexpr int kTileRows = 128;
inline constexpr int kTileCols = 192;

using Values = Pack<Bf16, kWide>;

// One thread's sums of a tile. Four neighbouring lanes share four rows, and of each 8 columns a
// lane has a pair.
class Patch {
 public:
  static constexpr int kRows = 4;
  static constexpr int kPairs = kTileCols / 8;  // of a row
  static constexpr int kPacks = kPairs / 4;

  __device__ Patch(int tile_row, int tile_col) : tile_row_(tile_row), tile_col_(tile_col) {}

  // From the matrix instructions' own order.
  template <class Sums>
  __device__ void Take(const Sums& sums) {
    ForEachPair([&](int r, int j, float2& pair) {
      const int at = r / 2 * 4 * kPairs + 4 * j + r % 2 * 2;
      pair = {sums(at), sums(at + 1)};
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
    return tile_row_ + r / 2 * 64 + warp() * 16 + r % 2 * 8 + threadIdx.x % 32 / 4;
  }
  // These two count from the tile's first column.
  static __device__ int ColOfPair(int j) { return 8 * j + threadIdx.x % 4 * 2; }
  static __device__ int ColOfPack(int p) { return 32 * p + threadIdx.x % 4 * kWide; }

  __device__ uint4 Packed(int r, int p, float scale = 1) const {
    return Traded([&](int i) {
      return float2{pairs_[r][4 * p + i].x * scale, pairs_[r][4 * p + i].y * scale};
    });
  }

 private:
  int tile_row_;
  int tile_col_;
  float2 pairs_[kRows][kPairs];
};

// One thread's packs in shared memory, which arrive in the background. Loads into registers cannot
// be awaited one by one, since the hardware counts them together.
class Mailbox {
 public:
  static constexpr int kSlots = 16;
  static constexpr int kThreads = 256;
  using Room = uint4[kSlots][kThreads];

  __device__ explicit Mailbox(Room& room) : own_(&room[0][threadIdx.x]) {}

  __device__ void Order(int slot, const Bf16* from) const {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(
                     static_cast<uint32_t>(__cvta_generic_to_shared(own_ + slot * kThreads))),
                 "l"(from)
                 : "memory");
  }
  static __device__ void EndBatch() { asm volatile("cp.async.commit_group;"); }
  template <int kBatches>
  static __device__ void AwaitAllBut() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kBatches) : "memory");
  }
  __device__ uint4 operator[](int slot) const { return own_[slot * kThreads]; }

 private:
  uint4* own_;
};

inline __device__ Values Unpacked(const uint4& raw) {
  return Values::Load(reinterpret_cast<const Bf16*>(&raw));
}

inline __device__ uint4 Packed(const Values& values) {
  uint4 raw;
  values.Store(reinterpret_cast<Bf16*>(&raw));
  return raw;
}

// An epilogue's results are too many for L2, and would only push the product's operands out. A
// branch around the store would keep the work on one pack from overlapping that on the next.
inline __device__ void StoreOnce(bool inside, const uint4& raw, const Tensor& to, int row,
                                 int col) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v4.u32 [%1], {%2, %3, %4, %5}; }" ::
          "r"(int{inside}),
      "l"(to.row<Bf16>(row) + col), "r"(raw.x), "r"(raw.y), "r"(raw.z), "r"(raw.w));
}
}  // namespace lockstep::kernels::hopper::dense
