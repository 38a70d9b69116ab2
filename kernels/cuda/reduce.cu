#include "kernels/reduce.h"

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace lockstep::kernels {
namespace {

// The threads that share threadIdx.x sum a pack of every `step`-th band of rows. The first gets it.
template <class T, int N, int kDepth>
__device__ Pack<float, N> SumRows(const Tensor& x, int64_t col, int first_row, int step) {
  __shared__ float partials[kDepth][N][32];
  Pack<float, N> sum{};
  if (col < x.cols) {
#pragma unroll 8
    for (int64_t row = first_row + threadIdx.y; row < x.rows; row += step) {
      const auto values = Pack<T, N>::Load(x, row, col);
      for (int i = 0; i < N; ++i) sum[i] += values[i];
    }
  }
  for (int i = 0; i < N; ++i) partials[threadIdx.y][i][threadIdx.x] = sum[i];
  __syncthreads();
  for (int y = 1; threadIdx.y == 0 && y < kDepth; ++y) {
    for (int i = 0; i < N; ++i) sum[i] += partials[y][i][threadIdx.x];
  }
  return sum;
}

// Block (i, s) sums slice s of the rows, for 32 packs of columns, into row s of `parts`.
template <class T, int N, int kDepth>
__global__ void SumSlices(Tensor x, Tensor parts) {
  const int64_t col = (int64_t{blockIdx.x} * 32 + threadIdx.x) * N;
  const auto sum = SumRows<T, N, kDepth>(x, col, blockIdx.y * kDepth, gridDim.y * kDepth);
  if (threadIdx.y == 0 && col < x.cols) sum.Store(parts, blockIdx.y, col);
}

__global__ void SumParts(Tensor parts, const __grid_constant__ std::array<Tensor, 3> sums) {
  const Tensor& own = sums[blockIdx.y];
  const int64_t col = int64_t{blockIdx.x} * 32 + threadIdx.x;
  const auto sum = SumRows<float, 1, 32>(
      parts, col < own.size() ? blockIdx.y * own.size() + col : parts.cols, 0, 32);
  if (threadIdx.y == 0 && col < own.size()) own.data<float>()[col] += sum[0];
}

template <int N>
__global__ void SumElements(Sum k, double* parts) {
  double sum = 0;
  const int64_t step = int64_t{gridDim.x} * blockDim.x * N;
#pragma unroll 2
  for (int64_t at = (blockIdx.x * blockDim.x + threadIdx.x) * N; at < k.x.size(); at += step) {
    const auto values = Pack<float, N>::Load(k.x, 0, at);
    float few = 0;
    for (int i = 0; i < N; ++i) few += k.squares ? values[i] * values[i] : values[i];
    sum += few;
  }
  sum = RowReduce(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

__global__ void AddToTotal(const double* parts, int count, double* total) {
  const double sum = RowReduce(threadIdx.x < count ? parts[threadIdx.x] : 0.0);
  if (threadIdx.x == 0) *total += sum;
}

}  // namespace

void AddParts(Stream& stream, const Tensor& parts, const std::array<Tensor, 3>& sums) {
  const auto count = std::ranges::count_if(sums, [](const Tensor& t) { return t.size() > 0; });
  LaunchGrid(stream, SumParts, dim3(CeilDiv(sums[0].size(), 32), count), {32, 32}, parts, sums);
}

void ColumnSum::OnCuda(Stream& stream) const {
  constexpr int kDepth = 8;
  constexpr int kBlocks = 1024;
  WithPacks(x.dtype, AllWide({x}), [&]<class T, int N>() {
    const int64_t tiles = CeilDiv(x.cols, 32 * N);
    const int64_t slices = std::clamp<int64_t>(
        kBlocks / tiles, 1, std::min<int64_t>(kCudaSlices, CeilDiv(x.rows, kDepth)));
    const Tensor parts =
        Tensor::Dense(DType::kF32, slices, x.cols, stream.Scratch(ScratchBytes(stream.target())));
    LaunchGrid(stream, SumSlices<T, N, kDepth>, dim3(tiles, slices), {32, kDepth}, Tensor(x),
               parts);
    AddParts(stream, parts, {sums});
  });
}

void Sum::OnCuda(Stream& stream) const {
  constexpr int kThreads = 256;
  auto* parts = reinterpret_cast<double*>(stream.Scratch(ScratchBytes(stream.target())));
  const int blocks = std::min<int64_t>(kParts, CeilDiv(x.size(), kThreads * kWide));
  LaunchGrid(stream, AllWide({AsRow(x)}) ? SumElements<kWide> : SumElements<1>, blocks, kThreads,
             *this, parts);
  LaunchGrid(stream, AddToTotal, 1, kParts, parts, blocks, total.data<double>());
}

}  // namespace lockstep::kernels
