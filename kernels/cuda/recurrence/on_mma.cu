#include "kernels/cuda/recurrence/backends.h"
#include "kernels/cuda/recurrence/launch.cuh"

namespace lockstep::kernels::chunked {
namespace {

// The Engine of tiles.cuh on mma.sync.
struct MmaSync {
  static constexpr int kSweepStages = 1;  // some cards have only 99 KiB for a CTA

  template <bool kTransposed = false, bool kHalf = false>
  static __device__ void Gemm(Sums& c, const Words& a, const Tile& b, bool add = true) {
    if (!add) c = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int depth = i / 4;  // both in steps of 16
      const int col = i % 4;
      uint32_t right[4];
      ptx::LoadMatrices<!kTransposed>(
          right, kTransposed
                     ? &b.Pack(16 * col + Lane() / 16 * 8 + Lane() % 8, 2 * depth + Lane() / 8 % 2)
                     : &b.Pack(16 * depth + Lane() % 16, 2 * col + Lane() / 16));
      ptx::Mma<kHalf>(c.v + 8 * col, a.v + 4 * depth, right);
      ptx::Mma<kHalf>(c.v + 8 * col + 4, a.v + 4 * depth, right + 2);
    }
  }

  template <class... All>
  static __device__ void Await(All&...) {}

  template <bool kTransposed>
  static __device__ void Store(const Words& words, Tile& to) {
    const auto element = [&](int row, int col) {
      return reinterpret_cast<uint16_t*>(&to.Pack(row, col / 8)) + col % 8;
    };
    ForPairs([&](int p) {
      if (kTransposed) {
        *element(ColOf(p), RowOf(p)) = words.v[p];
        *element(ColOf(p) + 1, RowOf(p)) = words.v[p] >> 16;
      } else {
        *reinterpret_cast<uint32_t*>(element(RowOf(p), ColOf(p))) = words.v[p];
      }
    });
  }

  static __device__ void Publish() { __syncthreads(); }
};

}  // namespace

template <class K>
void RunOnMma(Stream& stream, const K& kernel) {
  Launch<MmaSync>(stream, kernel);
}

template void RunOnMma(Stream&, const PrepareChunks&);
template void RunOnMma(Stream&, const Sweep&);
template void RunOnMma(Stream&, const SweepBack&);
template void RunOnMma(Stream&, const ChunkGradients&);

}  // namespace lockstep::kernels::chunked
