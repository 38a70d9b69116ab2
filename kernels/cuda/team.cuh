#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/team.h"

namespace lockstep::kernels {

struct Warp {
  static constexpr int kSize = 32;
  static constexpr int kInABlock = 8;

  static __device__ int index() { return threadIdx.x; }
  static __device__ int size() { return kSize; }
  static __device__ float Sum(float value) { return WarpReduce(value); }
  static __device__ float Max(float value) { return WarpReduce(value, Larger{}); }
  static __device__ int Min(int value) { return __reduce_min_sync(~0U, value); }
};

struct Block {
  static constexpr int kSize = 1024;
  static constexpr int kInABlock = 1;

  static __device__ int index() { return threadIdx.x; }
  static __device__ int size() { return kSize; }
  template <class T>
  static __device__ T Sum(T value) {
    return RowReduce(value);
  }

  static __device__ Headcount Count(bool flag) {
    __shared__ int of_warps[32];
    const int lane = threadIdx.x % 32;
    const int warp = threadIdx.x / 32;
    const unsigned raised = __ballot_sync(~0U, flag);
    __syncthreads();  // the previous call's counts have been read
    if (lane == 0) of_warps[warp] = __popc(raised);
    __syncthreads();
    const int earlier = __reduce_add_sync(~0U, lane < warp ? of_warps[lane] : 0);
    return {earlier + __popc(raised & ((1U << lane) - 1)), __reduce_add_sync(~0U, of_warps[lane])};
  }
};

template <class Team, class K>
__global__ void __launch_bounds__(Team::kSize* Team::kInABlock)
    TaskKernel(const __grid_constant__ K kernel, int64_t tasks) {
  const int64_t task = int64_t{blockIdx.x} * Team::kInABlock + threadIdx.y;
  if (task < tasks) kernel.Task(task, Team{});
}

template <class Team, class K>
void LaunchTasks(Stream& stream, const K& kernel) {
  LaunchGrid(stream, TaskKernel<Team, K>, CeilDiv(kernel.tasks(), Team::kInABlock),
             {Team::kSize, Team::kInABlock}, kernel, kernel.tasks());
}

// LaunchTasks with warps and a Body<T, N>, which derives from the kernel. T and N are WithPacks'.
template <template <class, int> class Body, class K>
void LaunchTasksInPacks(Stream& stream, const K& kernel, DType dtype, bool wide) {
  WithPacks(dtype, wide, [&]<class T, int N>() { LaunchTasks<Warp>(stream, Body<T, N>{kernel}); });
}

}  // namespace lockstep::kernels
