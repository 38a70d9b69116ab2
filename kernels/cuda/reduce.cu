#include "kernels/reduce.h"

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace lockstep::kernels {
namespace {

// Block (i, s) sums slice s of the rows, for 32 packs of columns, into row s of `sums`.
template <class T, int N, int kDepth, bool kAccumulate>
__global__ void SumColumns(Tensor x, Tensor sums) {
  __shared__ float partials[kDepth][N][32];
  const int64_t col = (int64_t{blockIdx.x} * 32 + threadIdx.x) * N;
  Pack<float, N> sum{};
  if (col < x.cols) {
#pragma unroll 4
    for (int64_t row = blockIdx.y * kDepth + threadIdx.y; row < x.rows; row += gridDim.y * kDepth) {
      const auto values = Pack<T, N>::Load(x, row, col);
      for (int i = 0; i < N; ++i) sum[i] += values[i];
    }
  }
  for (int i = 0; i < N; ++i) partials[threadIdx.y][i][threadIdx.x] = sum[i];
  __syncthreads();
  if (threadIdx.y != 0 || col >= x.cols) return;
  sum = kAccumulate ? Pack<float, N>::Load(sums, blockIdx.y, col) : Pack<float, N>{};
  for (int y = 0; y < kDepth; ++y) {
    for (int i = 0; i < N; ++i) sum[i] += partials[y][i][threadIdx.x];
  }
  sum.Store(sums, blockIdx.y, col);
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

void AddParts(Stream& stream, const Tensor& parts, const Tensor& sums) {
  LaunchGrid(stream, SumColumns<float, 1, 32, true>, CeilDiv(parts.cols, 32), {32, 32}, parts,
             sums);
}

void ColumnSum::OnCuda(Stream& stream) const {
  constexpr int kDepth = 8;
  constexpr int kBlocks = 1024;
  WithPacks(x.dtype, AllWide({x}), [&]<class T, int N>() {
    const int64_t tiles = CeilDiv(x.cols, 32 * N);
    const int64_t slices = std::clamp<int64_t>(
        kBlocks / tiles, 1, std::min<int64_t>(kCudaSlices, CeilDiv(x.rows, kDepth)));
    const Tensor parts =
        Tensor::Dense(DType::kF32, slices, x.cols, stream.Scratch(ScratchBytes(DeviceKind::kCuda)));
    LaunchGrid(stream, SumColumns<T, N, kDepth, false>, dim3(tiles, slices), {32, kDepth},
               Tensor(x), parts);
    AddParts(stream, parts, sums);
  });
}

void Sum::OnCuda(Stream& stream) const {
  constexpr int kThreads = 256;
  auto* parts = reinterpret_cast<double*>(stream.Scratch(ScratchBytes(DeviceKind::kCuda)));
  const int blocks = std::min<int64_t>(kParts, CeilDiv(x.size(), kThreads * kWide));
  LaunchGrid(stream, AllWide({AsRow(x)}) ? SumElements<kWide> : SumElements<1>, blocks, kThreads,
             *this, parts);
  LaunchGrid(stream, AddToTotal, 1, kParts, parts, blocks, total.data<double>());
}

}  // namespace lockstep::kernels
