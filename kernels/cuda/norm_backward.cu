#include <cuda_pipeline.h>

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/reduce.cuh"

namespace lockstep::kernels {
namespace {

using namespace norms;

// What each thread will need for one of its next runs.
template <int kPacks>
struct Arrival {
  uint4 inputs[3][kPacks][kThreads];
  float2 statistics[kThreads];
};
constexpr int kDepth = 2;
template <int P>
using Arrivals = Arrival<P == 2 ? 2 : 1>[kDepth];

// Sums of a gradient along two directions.
struct Moments {
  __device__ Moments operator+(const Moments& other) const {
    return {ones + other.ones, x + other.x};
  }

  float ones;
  float x;
};

// Sums over the threads that share threadIdx.x, for the first of them.
template <int N>
__device__ Pack<float, N> ColumnReduce(Pack<float, N> values) {
  __shared__ float all[N][kThreads];
  __syncthreads();
  for (int i = 0; i < N; ++i) all[i][threadIdx.y * blockDim.x + threadIdx.x] = values[i];
  __syncthreads();
  for (int y = 1; threadIdx.y == 0 && y < blockDim.y; ++y) {
    for (int i = 0; i < N; ++i) values[i] += all[i][y * blockDim.x + threadIdx.x];
  }
  return values;
}

// The threads go down one column of runs, and keep their sums over it in registers. Each block
// leaves those in a row of `parts`: the weight's gradient, the bias's, and the sums of dx.
template <class T, int N, int P, bool kBias>
__global__ void __launch_bounds__(kThreads, P == 1 ? 2 : 1)
    Differentiate(const __grid_constant__ NormBackward k, int n, Tensor parts) {
  using Values = Pack<T, N>;
  // Where a thread has one or two packs of bf16, the next runs' are on their way while it works.
  constexpr bool kAhead = P <= 2 && N * sizeof(T) == sizeof(uint4);
  auto& arrivals = DynamicShared<Arrivals<P>>();
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int rows = k.x.rows;
  const int step = gridDim.x * blockDim.y;
  const auto input = [&](int i) -> const Tensor& {
    return i == 0 ? k.x : (i == 1 ? k.dy : k.residual);
  };
  const auto at = [&](const Tensor& t, int row, int col) {
    return t.data<T>() + (int64_t{row} * static_cast<int>(t.stride) + (blockIdx.y * n + col));
  };
  const auto statistics_of = [&](int row) {
    return k.statistics.data<float2>() + (row * gridDim.y + blockIdx.y);
  };
  const auto fetch = [&](int row, auto& to) {
    ForOwnPacks<N, P>(row < rows ? n : 0, [&](int p, int col) {
      if (p == 0)
        __pipeline_memcpy_async(&to.statistics[thread], statistics_of(row), sizeof(float2));
      for (int i = 0; i < 3; ++i) {
        if (i < 2 || k.residual)
          __pipeline_memcpy_async(&to.inputs[i][p][thread], at(input(i), row, col), sizeof(uint4));
      }
    });
    __pipeline_commit();
  };
  for (int i = 0; kAhead && i < kDepth; ++i)
    fetch(blockIdx.x * blockDim.y + threadIdx.y + i * step, arrivals[i]);

  Pack<float, N> sums[kBias ? 3 : 1][P] = {};
  AmaxFinder<T> finder;
  const float share = 1.F / n;
  for (unsigned first = blockIdx.x * blockDim.y, turn = 0; first < rows; first += step, ++turn) {
    auto& arrival = arrivals[turn % kDepth];
    const int row = first + threadIdx.y;
    const int width = row < rows ? n : 0;  // threads past the end still join the sums
    if (kAhead) __pipeline_wait_prior(kDepth - 1);
    const float2 statistics =
        kAhead ? arrival.statistics[thread] : *statistics_of(min(row, rows - 1));
    const float scale = statistics.y;
    Values normal[P];
    Values dx[P];
    Moments along = {};
    ForOwnPacks<N, P>(width, [&](int p, int col) {
      const auto load = [&](int i) {
        return Values::Load(kAhead ? reinterpret_cast<T*>(&arrival.inputs[i][p][thread])
                                   : at(input(i), row, col));
      };
      normal[p] = load(0);
      const Values dy = load(1);
      dx[p] = k.residual ? load(2) : Values{};
      const auto weight = Values::Load(k.weight, 0, col);
      for (int i = 0; i < N; ++i) {
        normal[p][i] = (kBias ? normal[p][i] - statistics.x : normal[p][i]) * scale;
        sums[0][p][i] += dy[i] * normal[p][i];
        if constexpr (kBias) sums[1][p][i] += dy[i];
        const float gradient = dy[i] * (weight[i] + k.offset);
        if (kBias) along.ones += gradient;
        along.x += gradient * normal[p][i];
        dx[p][i] += scale * gradient;
      }
    });
    if (kAhead) fetch(row + kDepth * step, arrival);
    along = kBias ? RowReduce(along) : Moments{0, RowReduce(along.x)};
    along = {along.ones * (scale * share), along.x * (scale * share)};
    ForOwnPacks<N, P>(width, [&](int p, int col) {
      for (int i = 0; i < N; ++i) {
        dx[p][i] -= kBias ? normal[p][i] * along.x + along.ones : normal[p][i] * along.x;
        if constexpr (kBias) sums[2][p][i] += dx[p][i];
      }
      dx[p].Store(at(k.dx, row, col));
      finder.See(dx[p]);
    });
  }
  finder.Report(k.amax);
#pragma unroll
  for (int which = 0; which < std::size(sums); ++which) {
    ForOwnPacks<N, P>(INT_MAX, [&](int p, int col) {
      const auto sum = ColumnReduce(sums[which][p]);
      if (threadIdx.y == 0 && col < n)
        sum.Store(parts, blockIdx.y * gridDim.x + blockIdx.x, which * n + col);
    });
  }
}

}  // namespace

void NormBackward::OnCuda(Stream& stream) const {
  const int n = weight.size();
  const bool wide = AllWide({x, AsRow(weight), dy, residual, dx});
  ResetAmax(amax, stream);
  // Two packs a thread halve the cost of a long run's sum, but leave room for only one block on an
  // SM.
  const int packs = n <= 1024 ? 1 : 2;
  WithBlock(x.dtype, wide, n, packs, kThreads, [&]<class T, int N, int P>(dim3 block) {
    const int64_t across = x.cols / n;
    const int blocks = P == 2 ? kCudaBlocks / 2 : kCudaBlocks;
    const dim3 grid(std::clamp<int64_t>(blocks / across, 1, CeilDiv(x.rows, block.y)), across);
    const Tensor parts = Tensor::Dense(DType::kF32, grid.x * grid.y, 3 * n,
                                       stream.Scratch(ScratchBytes(stream.target())));
    LaunchWithShared<Arrivals<P>>(
        stream, dbias ? Differentiate<T, N, P, true> : Differentiate<T, N, P, false>, grid, block,
        *this, n, parts);
    AddParts(stream, parts, {dweight, dbias, sums});
  });
}

}  // namespace lockstep::kernels
