#pragma once

#include <algorithm>

#include "core/device/cuda/runtime.h"
#include "kernels/cuda/pack.cuh"

namespace lockstep::kernels {

template <class... Parameters, class... Arguments>
void LaunchGrid(Stream& stream, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                const Arguments&... arguments) {
  kernel<<<grid, block, 0, cuda::Native(stream)>>>(arguments...);
  LS_CUDA(cudaGetLastError());
}

// LaunchGrid for a kernel that takes a Shared from DynamicShared.
template <class Shared, class... Parameters, class... Arguments>
void LaunchWithShared(Stream& stream, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                      const Arguments&... arguments) {
  LS_CUDA(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  kernel<<<grid, block, sizeof(Shared), cuda::Native(stream)>>>(arguments...);
  LS_CUDA(cudaGetLastError());
}

template <class Shared>
__device__ Shared& DynamicShared() {
  extern __shared__ __align__(1024) std::byte memory[];
  return *reinterpret_cast<Shared*>(memory);
}

template <class Body, int N>
__global__ void PackKernel(const __grid_constant__ Body body, int64_t packs, uint32_t per_row) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= packs) return;
  // A 32-bit division costs a fifth of a 64-bit one.
  const int64_t row = packs >> 32 ? index / per_row : static_cast<uint32_t>(index) / per_row;
  body(row, (index - row * per_row) * N);
}

// Runs `body(row, col)` on one thread for each pack of N elements of `shape`.
template <int N, class Body>
void ForEachPack(Stream& stream, const Tensor& shape, const Body& body) {
  constexpr int kThreads = 256;
  const int64_t packs = shape.size() / N;
  LS_CHECK(shape.cols / N <= UINT32_MAX);
  LaunchGrid(stream, PackKernel<Body, N>, CeilDiv(packs, kThreads), kThreads, body, packs,
             static_cast<uint32_t>(shape.cols / N));
}

// ForEachPack with a Body<T, N>, which derives from the kernel. T is the element type of `shape`,
// and N is kWide if `wide`, or else 1.
template <template <class, int> class Body, class K>
void LaunchPacks(Stream& stream, const K& kernel, const Tensor& shape, bool wide) {
  WithPacks(shape.dtype, wide,
            [&]<class T, int N>() { ForEachPack<N>(stream, shape, Body<T, N>{kernel}); });
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// The value of the lane whose index differs from this one's in the bits of `distance`.
template <class T>
__device__ T FromLaneAt(int distance, T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return BitCast<T>(__shfl_xor_sync(~0U, BitCast<Bits>(value), distance));
}

// Combines over `lanes` neighbouring lanes, a power of two. Every lane gets the result.
template <class T, class Combine = Plus>
__device__ T WarpReduce(T value, Combine combine = {}, int lanes = 32) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    if (distance >= lanes) break;
    value = combine(value, FromLaneAt(distance, value));
  }
  return value;
}

// Combines over the threads that share threadIdx.y, in a fixed order. The whole block must call
// it, and blockDim.x must be a multiple of 32 or a power of two.
template <class T, class Combine = Plus>
__device__ T RowReduce(T value, Combine combine = {}) {
  value = WarpReduce(value, combine, blockDim.x);
  const int warps = blockDim.x / 32;
  if (warps <= 1) return value;
  __shared__ T partials[32];
  T* mine = partials + threadIdx.y * warps;
  __syncthreads();  // the previous call's results have been read
  if (threadIdx.x % 32 == 0) mine[threadIdx.x / 32] = value;
  __syncthreads();
  value = mine[0];
#pragma unroll 2
  for (int warp = 1; warp < warps; ++warp) value = combine(value, mine[warp]);
  return value;
}

}  // namespace lockstep::kernels
