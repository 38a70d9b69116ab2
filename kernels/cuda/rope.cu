#include "kernels/rope.h"

#include "kernels/cuda/launch.cuh"
#include "kernels/elementwise.h"

namespace lockstep::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxTokens = 8;  // of one block

// A block works out its tokens' angles once, and turns all their heads. A thread takes N pairs,
// which fill two packs.
template <class T, int N, bool kInterleaved>
__global__ void Turn(const __grid_constant__ Rope k, int tokens_of_a_block, int pairs_of_a_row) {
  __shared__ __align__(16) float sines[kMaxTokens * kMaxHeadDim / 2];
  __shared__ __align__(16) float cosines[kMaxTokens * kMaxHeadDim / 2];
  // A warp reads a kernel's arguments one address at a time, so each is read only once.
  __shared__ float frequencies[kMaxHeadDim / 2];
  const int pairs = k.pairs();
  if (threadIdx.x < pairs) frequencies[threadIdx.x] = k.frequencies[threadIdx.x];
  __syncthreads();
  const int64_t first = int64_t{blockIdx.x} * tokens_of_a_block;
  const int tokens = min(int64_t{tokens_of_a_block}, k.y.rows - first);
  for (int i = threadIdx.x; i < tokens * pairs; i += kThreads) {
    const auto position = static_cast<float>(*k.positions.row<int>(first + i / pairs));
    float sin, cos;
    sincosf(position * frequencies[i % pairs], &sin, &cos);
    sines[i] = k.amplitude() * sin;
    cosines[i] = k.amplitude() * cos;
  }
  __syncthreads();

  for (int i = threadIdx.x * N; i < tokens * pairs_of_a_row; i += kThreads * N) {
    const int token = i / pairs_of_a_row;
    const int head = i % pairs_of_a_row / pairs;
    const int pair = i % pairs_of_a_row % pairs;
    const int col = head * k.head_dim + k.first + (kInterleaved ? 2 * pair : pair);
    const int next_col = col + (kInterleaved ? N : pairs);
    Pack<T, N> packs[] = {Pack<T, N>::Load(k.x, first + token, col),
                          Pack<T, N>::Load(k.x, first + token, next_col)};
    const auto sin = Pack<float, N>::Load(sines + token * pairs + pair);
    const auto cos = Pack<float, N>::Load(cosines + token * pairs + pair);
#pragma unroll
    for (int j = 0; j < N; ++j) {
      float& low = kInterleaved ? packs[2 * j / N][2 * j % N] : packs[0][j];
      float& high = kInterleaved ? packs[(2 * j + 1) / N][(2 * j + 1) % N] : packs[1][j];
      const float a = low;
      const float b = high;
      low = a * cos[j] - b * sin[j];
      high = b * cos[j] + a * sin[j];
    }
    packs[0].Store(k.y, first + token, col);
    packs[1].Store(k.y, first + token, next_col);
  }
}

}  // namespace

void Rope::OnCuda(Stream& stream) const {
  if (CopiesTheRest()) Copy{x, y}.OnCuda(stream);
  const int pairs_of_a_row = static_cast<int>(y.cols) / head_dim * pairs();
  const int tokens = std::clamp(4 * kThreads * kWide / pairs_of_a_row, 1, kMaxTokens);
  const bool wide = AllWide({x, y}) && (head_dim | first | pairs()) % kWide == 0;
  WithPacks(y.dtype, wide, [&]<class T, int N>() {
    LaunchGrid(stream, interleaved ? Turn<T, N, true> : Turn<T, N, false>, CeilDiv(y.rows, tokens),
               kThreads, *this, tokens, pairs_of_a_row);
  });
}

}  // namespace lockstep::kernels
