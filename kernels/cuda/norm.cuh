#pragma once

#include <bit>

#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/norm.h"

// The threads that share threadIdx.y hold one run in registers, P packs each, so every element is
// read once.
namespace lockstep::kernels::norms {

inline constexpr int kThreads = 512;

// Calls body(p, column) for each of this thread's packs.
template <int N, int P, class Body>
__device__ void ForOwnPacks(int width, const Body& body) {
#pragma unroll(P <= 4 ? P : 1)
  for (int p = 0; p < P; ++p) {
    const int col = (p * blockDim.x + threadIdx.x) * N;
    if (col < width) body(p, col);
  }
}

// Calls body.operator()<T, N, P>(block), with `packs` a thread (1, 2 or 4), or more if `width`
// needs them. A block takes as many runs as fit into `threads`.
template <class Body>
void WithBlock(DType dtype, bool wide, int64_t width, int packs, int threads, const Body& body) {
  while (width > kThreads * kWide * packs) packs *= 2;
  const bool in_packs = wide && packs <= 4;
  const auto needed = static_cast<unsigned>(
      std::min<int64_t>(CeilDiv(width, kWide * (in_packs ? packs : 1)), kThreads));
  const int x = needed < 32 ? std::bit_ceil(needed) : RoundUp(needed, 32);
  const dim3 block(x, std::max(1, threads / x));
  WithFloatType(dtype, [&]<class T>() {
    if (!in_packs) {
      body.template operator()<T, 1, kMaxNormWidth / kThreads>(block);
    } else if (packs == 1) {
      body.template operator()<T, kWide, 1>(block);
    } else if (packs == 2) {
      body.template operator()<T, kWide, 2>(block);
    } else {
      body.template operator()<T, kWide, 4>(block);
    }
  });
}

}  // namespace lockstep::kernels::norms
