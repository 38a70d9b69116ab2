#include "kernels/alignment.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/nf4.h"

namespace lockstep::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsOfACta = 4;  // whose loads are in flight together

// The levels lie in shared memory, where lanes with different codes read them at once.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    DequantizeRows(const __grid_constant__ DequantizeNf4 k) {
  __shared__ float levels[nf4::kCodes];
  if (threadIdx.x < nf4::kCodes) levels[threadIdx.x] = k.levels.of[threadIdx.x];
  __syncthreads();
  const int col = (blockIdx.y * kThreads + threadIdx.x) * N;
  if (col >= k.y.cols) return;

  const int64_t top = int64_t{blockIdx.x} * kRowsOfACta;
  uint32_t codes[kRowsOfACta];
  float absmax[kRowsOfACta];
#pragma unroll
  for (int r = 0; r < kRowsOfACta; ++r) {
    const uint32_t* words = k.words.row<uint32_t>(min(top + r, k.y.rows - 1));
    codes[r] = nf4::CodesAt(words, k.skipped + col);
    absmax[r] = nf4::AbsmaxAt(words, k.skipped + col);
  }
#pragma unroll
  for (int r = 0; r < kRowsOfACta; ++r) {
    Pack<T, N> values;
    for (int i = 0; i < N; ++i) values[i] = levels[(codes[r] >> (4 * i)) % nf4::kCodes] * absmax[r];
    if (top + r < k.y.rows) values.Store(k.y, top + r, col);
  }
}

}  // namespace

void DequantizeNf4::OnCuda(Stream& stream) const {
  static_assert(kWide == nf4::kCodesOfAWord);
  WithPacks(y.dtype, AllWide({y}) && skipped % kWide == 0, [&]<class T, int N>() {
    const dim3 grid(CeilDiv(y.rows, kRowsOfACta), CeilDiv(y.cols, kThreads * N));
    LaunchGrid(stream, DequantizeRows<T, N>, grid, kThreads, *this);
  });
}

}  // namespace lockstep::kernels
