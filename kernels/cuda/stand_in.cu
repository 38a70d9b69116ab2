#include "kernels/stand_in.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

// The shape of NCCL's kernels on Hopper. No GEMM's CTA fits on an SM beside such a block.
constexpr int kBlocks = 16;
constexpr int kThreads = 640;
struct NcclShared {
  std::byte bytes[80 << 10];
};

struct Results {
  static constexpr int kMost = 128;

  StandIn::Result at[kMost];
  int count = 0;
};

__device__ uint64_t Nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

template <class Word>
__device__ void Repeat(const std::byte* source, int64_t period, const StandIn::Result& result) {
  constexpr int kAtOnce = 4;  // loads in flight
  constexpr int kStride = kBlocks * kThreads;
  const auto* from = reinterpret_cast<const Word*>(source);
  for (int64_t first = 0; first < result.bytes; first += period) {
    auto* to = reinterpret_cast<Word*>(result.to + first);
    const int64_t words = min(period, result.bytes - first) / sizeof(Word);
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < words; i += kAtOnce * kStride) {
      Word held[kAtOnce];
      for (int n = 0; n < kAtOnce; ++n) held[n] = from[min(i + n * kStride, words - 1)];
      for (int n = 0; n < kAtOnce; ++n) to[min(i + n * kStride, words - 1)] = held[n];
    }
  }
}

#if __CUDA_ARCH__ < 900 && defined(__CUDA_ARCH__)
#define LS_NCCL_CLUSTER
#else
#define LS_NCCL_CLUSTER __cluster_dims__(4)
#endif

__global__ void LS_NCCL_CLUSTER __launch_bounds__(kThreads)
    StandInKernel(const __grid_constant__ Results results, const std::byte* source, int64_t period,
                  uint64_t nanoseconds) {
  const uint64_t end = Nanoseconds() + nanoseconds;
  for (int i = 0; i < results.count; ++i) {
    const StandIn::Result& result = results.at[i];
    const uintptr_t bits = reinterpret_cast<uintptr_t>(source) |
                           reinterpret_cast<uintptr_t>(result.to) | period | result.bytes;
    bits % sizeof(uint4) == 0 ? Repeat<uint4>(source, period, result)
                              : Repeat<uint8_t>(source, period, result);
  }
  while (threadIdx.x == 0 && Nanoseconds() < end) __nanosleep(200);
  __syncthreads();
}

}  // namespace

// Results that one launch cannot name take further ones, which share the time.
void StandIn::OnCuda(Stream& stream) const {
  const int64_t launches = std::max<int64_t>(CeilDiv(std::ssize(results), Results::kMost), 1);
  auto next = results.begin();
  for (int64_t i = 0; i < launches; ++i) {
    Results some;
    while (next != results.end() && some.count < Results::kMost) some.at[some.count++] = *next++;
    LaunchWithShared<NcclShared>(stream, StandInKernel, kBlocks, kThreads, some, source.data(),
                                 source.bytes(), static_cast<uint64_t>(1e9 * seconds / launches));
  }
}

}  // namespace lockstep::kernels
