#pragma once

#include <cuda_bf16.h>

#include <cstdint>
#include <type_traits>

#include "core/tensor.h"
#include "kernels/alignment.h"

namespace lockstep::kernels {

// N consecutive elements of type T, widened in registers. Packs of 4 and 8 must be aligned.
template <class T, int N>
struct Pack {
  using Words = std::conditional_t<N == 4, uint2, uint4>;  // of bf16

  float v[N];

  __device__ float& operator[](int i) { return v[i]; }
  __device__ float operator[](int i) const { return v[i]; }

  static __device__ Pack Load(const T* from) {
    Pack pack;
    if constexpr (N < 4) {
      for (int i = 0; i < N; ++i) pack[i] = from[i];
    } else if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < N / 4; ++i) {
        reinterpret_cast<float4*>(pack.v)[i] = reinterpret_cast<const float4*>(from)[i];
      }
    } else {
      const Words raw = *reinterpret_cast<const Words*>(from);
      const auto* pairs = reinterpret_cast<const uint32_t*>(&raw);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        pack[i] = __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000);
      }
    }
    return pack;
  }

  __device__ void Store(T* to) const {
    if constexpr (N < 4) {
      for (int i = 0; i < N; ++i) to[i] = v[i];
    } else if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < N; i += 4) {
        *reinterpret_cast<float4*>(to + i) = {v[i], v[i + 1], v[i + 2], v[i + 3]};
      }
    } else {
      const auto pair = [&](int i) {
        return BitCast<uint32_t>(__nv_bfloat162_raw(__floats2bfloat162_rn(v[i], v[i + 1])));
      };
      if constexpr (N == 4) {
        *reinterpret_cast<Words*>(to) = {pair(0), pair(2)};
      } else {
        *reinterpret_cast<Words*>(to) = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
  }

  // Eight bf16 as they lie in memory, where they take half the registers.
  static __device__ Pack Of(const uint4& raw) { return Load(reinterpret_cast<const Bf16*>(&raw)); }
  __device__ uint4 Raw() const {
    uint4 raw;
    Store(reinterpret_cast<Bf16*>(&raw));
    return raw;
  }

  // The values that a Store and a Load would give.
  __device__ Pack Rounded() const {
    alignas(16) T stored[N];
    Store(stored);
    return Load(stored);
  }

  static __device__ Pack Load(const Tensor& from, int64_t row, int64_t col) {
    return Load(from.row<T>(row) + col);
  }
  __device__ void Store(const Tensor& to, int64_t row, int64_t col) const {
    Store(to.row<T>(row) + col);
  }
};

// A dense tensor as one long row.
inline Tensor AsRow(const Tensor& t) { return t ? t.Reshaped(1, t.size()) : t; }

// Calls `body.operator()<T, N>()` with the element type and the pack size.
template <class Body>
void WithPacks(DType dtype, bool wide, Body&& body) {
  WithFloatType(dtype, [&]<class T>() {
    if (wide) {
      body.template operator()<T, kWide>();
    } else {
      body.template operator()<T, 1>();
    }
  });
}

}  // namespace lockstep::kernels
