#include "kernels/rope.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxTokens = 8;  // of one block

// A block works out its tokens' angles once, and turns all their heads.
template <class T, int N>
__global__ void Turn(const __grid_constant__ Rope k, int tokens_of_a_block) {
  __shared__ __align__(16) float sines[kMaxTokens * kMaxHeadDim / 2];
  __shared__ __align__(16) float cosines[kMaxTokens * kMaxHeadDim / 2];
  const int half = k.head_dim / 2;
  const int64_t first = int64_t{blockIdx.x} * tokens_of_a_block;
  const int tokens = min(int64_t{tokens_of_a_block}, k.y.rows - first);
  for (int i = threadIdx.x; i < tokens * half; i += kThreads) {
    const auto position = static_cast<float>(*k.positions.row<int>(first + i / half));
    sincosf(position * k.frequencies[i % half], &sines[i], &cosines[i]);
  }
  __syncthreads();

  const int pairs = k.y.cols / 2;
  for (int i = threadIdx.x * N; i < tokens * pairs; i += kThreads * N) {
    const int token = i / pairs;
    const int within = i % half;
    const int col = 2 * (i % pairs - within) + within;
    const auto a = Pack<T, N>::Load(k.x, first + token, col);
    const auto b = Pack<T, N>::Load(k.x, first + token, col + half);
    const auto sin = Pack<float, N>::Load(sines + token * half + within);
    const auto cos = Pack<float, N>::Load(cosines + token * half + within);
    Pack<T, N> low;
    Pack<T, N> high;
    for (int j = 0; j < N; ++j) {
      low[j] = a[j] * cos[j] - b[j] * sin[j];
      high[j] = b[j] * cos[j] + a[j] * sin[j];
    }
    low.Store(k.y, first + token, col);
    high.Store(k.y, first + token, col + half);
  }
}

}  // namespace

void Rope::OnCuda(Stream& stream) const {
  const int tokens = std::clamp<int>(4 * kThreads * 2 * kWide / y.cols, 1, kMaxTokens);
  WithPacks(y.dtype, AllWide({x, y}) && head_dim % (2 * kWide) == 0, [&]<class T, int N>() {
    LaunchGrid(stream, Turn<T, N>, CeilDiv(y.rows, tokens), kThreads, *this, tokens);
  });
}

}  // namespace lockstep::kernels
