#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "core/portable.h"

// The single instructions that the tiles of mma.cuh and of the recurrence are made of. A word is a
// pair of 16-bit floats.
namespace lockstep::kernels::ptx {

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a cp.async of 16 bytes, or of zeros in their place.
__device__ inline void Fetch16(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}
// A predicated store. A branch around it would make the compiler wait for WGMMAs in flight.
__device__ inline void Store16(void* to, uint4 value, bool exists) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4};}" ::"l"(to),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(int{exists})
      : "memory");
}
// Ends a batch of fetches.
__device__ inline void CommitFetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for this thread's batches of fetches, but for the last `kPending`.
template <int kPending>
__device__ void AwaitFetches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A barrier of the first four warps alone.
__device__ inline void SyncFirstWarps() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

// Four matrices of 8 by 8, of which each lane names one row.
template <bool kTransposed>
__device__ void LoadMatrices(uint32_t* to, const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
}

// c += a · b for 16 by 8 sums over a depth of 16, in bf16 or with `kHalf` in fp16.
template <bool kHalf>
__device__ void Mma(float* c, const uint32_t* a, const uint32_t* b) {
#define LS_MMA(type)                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
      ".f32 {%0, %1, %2, %3}, "                              \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"        \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kHalf) {
    LS_MMA("f16");
  } else {
    LS_MMA("bf16");
  }
#undef LS_MMA
}

template <bool kHalf>
__device__ uint32_t ToWord(float2 pair) {
  if constexpr (kHalf) return BitCast<uint32_t>(__half2_raw(__float22half2_rn(pair)));
  return BitCast<uint32_t>(__nv_bfloat162_raw(__float22bfloat162_rn(pair)));
}

// The product of two words of bf16.
__device__ inline uint32_t MultiplyWords(uint32_t a, uint32_t b) {
  constexpr uint32_t kMinusZeros = 0x80008000;
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(kMinusZeros));
  return a;
}

}  // namespace lockstep::kernels::ptx
