#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/recurrence/backends.h"
#include "kernels/cuda/recurrence/launch.cuh"

namespace lockstep::kernels::chunked {
namespace {

// The Engine of kernels/cuda/recurrence/tiles.cuh on WGMMA. The CTA is one warpgroup.
struct OnWgmma {
  static constexpr int kSweepStages = 3;

  template <bool kTransposed = false, bool kHalf = false>
  static __device__ void Gemm(Sums& c, const Words& a, const Tile& b, bool add = true) {
    using hopper::Major;
    constexpr Major kMajor = kTransposed ? Major::K : Major::MN;
    using Instruction =
        std::conditional_t<kHalf, cute::SM90::GMMA::MMA_64x64x16_F32F16F16_RS<Major::K, kMajor>,
                           hopper::Wgmma<kChunk>::RS<kMajor>>;
    const hopper::SmemOperand<kMajor, kChunk> right(reinterpret_cast<const std::byte*>(&b));
    Words left = a;
    hopper::FenceRegisters(left.v);
    if (add) hopper::FenceRegisters(c.v);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kPairs; i += 4) {
      hopper::IssueWgmma<Instruction>(c.v, add || i > 0, left.v[i], left.v[i + 1], left.v[i + 2],
                                      left.v[i + 3], right.Descriptor(i / 4));
    }
    cute::warpgroup_commit_batch();
  }

  template <class... All>
  static __device__ void Await(All&... sums) {
    cute::warpgroup_wait<0>();
    (hopper::FenceRegisters(sums.v), ...);
  }

  template <bool kTransposed>
  static __device__ void Store(const Words& words, Tile& to) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const uint32_t row = ptx::SharedAddress(&to.RowOfLane<kTransposed>(step));
      const uint32_t* v = words.v + 4 * step;
#define LS_STMATRIX(form)                                        \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" form              \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), \
               "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3])        \
               : "memory")
      if constexpr (kTransposed) {
        LS_STMATRIX(".trans");
      } else {
        LS_STMATRIX("");
      }
#undef LS_STMATRIX
    }
  }

  static __device__ void Publish() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }
};

}  // namespace

template <class K>
void RunOnWgmma(Stream& stream, const K& kernel) {
  Launch<OnWgmma>(stream, kernel);
}

template void RunOnWgmma(Stream&, const PrepareChunks&);
template void RunOnWgmma(Stream&, const Sweep&);
template void RunOnWgmma(Stream&, const SweepBack&);
template void RunOnWgmma(Stream&, const ChunkGradients&);

}  // namespace lockstep::kernels::chunked
