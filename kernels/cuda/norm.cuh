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

// Calls body.operator()<T, N, P>(block) with the fewest packs a thread that cover `width`.
template <class Body>
void WithBlock(DType dtype, bool wide, int64_t width, int threads, const Body& body) {
  const auto needed = static_cast<unsigned>(std::min<int64_t>(CeilDiv(width, kWide), kThreads));
  const int x = needed < 32 ? std::bit_ceil(needed) : RoundUp(needed, 32);
  const dim3 block(x, std::max(1, threads / x));
  WithFloatType(dtype, [&]<class T>() {
    if (wide && width <= kThreads * kWide) {
      body.template operator()<T, kWide, 1>(block);
    } else if (wide && width <= kThreads * kWide * 4) {
      body.template operator()<T, kWide, 4>(block);
    } else {
      body.template operator()<T, 1, kMaxNormWidth / kThreads>(block);
    }
  });
}

}  // namespace lockstep::kernels::norms
