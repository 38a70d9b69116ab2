#pragma once

// Marks a function that both the host compiler and CUDA kernels use.
#ifdef __CUDACC__
#define LS_PORTABLE __host__ __device__ inline
#else
#define LS_PORTABLE inline
#endif

#include <cstdint>
#include <cstring>

namespace lockstep {

inline constexpr bool kWithCuda = LOCKSTEP_WITH_CUDA;

template <class To, class From>
LS_PORTABLE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

LS_PORTABLE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
LS_PORTABLE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace lockstep
