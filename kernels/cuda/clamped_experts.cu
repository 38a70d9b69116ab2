#include "kernels/cuda/clamped_experts.cuh"
#include "kernels/cuda/team.cuh"

namespace lockstep::kernels {
namespace {

// The smallest pack of halves is one gate and its up projection.
template <int N>
constexpr int kHalvesOfAPack = N == 1 ? 2 : N;

template <class T, int M>
struct ClampedForwardTask : ClampedActivation {
  int64_t tasks() const { return y.rows; }

  __device__ void Task(int64_t row, Warp team) const {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const float weight = weights.data<float>()[entry];
    const T* added = BiasOf<T>(ExpertOf(row));
    for (int col = team.index() * M; col < halves.cols; col += team.size() * M) {
      Activate(*this, row, col, weight, Pack<T, M>::Load(halves, row, col),
               Pack<T, M>::Load(added + col));
    }
  }
};

template <class T, int M>
struct ClampedBackwardTask : ClampedActivationBackward {
  int64_t tasks() const { return forward.y.rows; }

  __device__ void Task(int64_t row, Warp team) const {
    const ClampedActivation& k = forward;
    const int entry = *k.entries.row<int>(row);
    if (entry < 0) return;
    const float weight = k.weights.data<float>()[entry];
    const T* added = k.BiasOf<T>(k.ExpertOf(row));
    float dweight = 0;
    for (int col = team.index() * M; col < k.halves.cols; col += team.size() * M) {
      dweight +=
          Differentiate(*this, row, col, weight, Pack<T, M>::Load(k.halves, row, col),
                        Pack<T, M>::Load(added + col), Pack<T, M / 2>::Load(k.y, row, col / 2));
    }
    dweight = team.Sum(dweight);
    if (team.index() == 0) dweights.data<float>()[entry] = dweight;
  }
};

// A block is narrow and deep, so that few experts still make many blocks.
constexpr int kSumPacks = 8;
constexpr int kSumDepth = 64;

// Block (i, g) sums kSumPacks packs of columns over the rows of group g.
template <class T, int N>
__global__ void __launch_bounds__(kSumPacks* kSumDepth)
    SumGroupColumns(const __grid_constant__ GroupedColumnSum k) {
  __shared__ float partials[kSumDepth][kSumPacks * N + 1];
  const int first_col = blockIdx.x * kSumPacks * N;
  const int col = first_col + threadIdx.x * N;
  const int end = col < k.x.cols ? k.Begin(blockIdx.y + 1) : 0;
  Pack<float, N> sum{};
#pragma unroll 8
  for (int row = k.Begin(blockIdx.y) + threadIdx.y; row < end; row += kSumDepth) {
    const auto values = Pack<T, N>::Load(k.x, row, col);
    for (int i = 0; i < N; ++i) sum[i] += values[i];
  }
  for (int i = 0; i < N; ++i) partials[threadIdx.y][threadIdx.x * N + i] = sum[i];
  __syncthreads();

  const int own = threadIdx.y * kSumPacks + threadIdx.x;
  if (own >= kSumPacks * N || first_col + own >= k.x.cols) return;
  float total = 0;
  for (const auto& partial : partials) total += partial[own];
  k.sums.data<float>()[blockIdx.y * k.x.cols + first_col + own] += total;
}

}  // namespace

void ClampedActivation::OnCuda(Stream& stream) const {
  WithPacks(y.dtype, wide(), [&]<class T, int N>() {
    LaunchTasks<Warp>(stream, ClampedForwardTask<T, kHalvesOfAPack<N>>{*this});
  });
}

void ClampedActivationBackward::OnCuda(Stream& stream) const {
  WithPacks(dhalves.dtype, wide(), [&]<class T, int N>() {
    LaunchTasks<Warp>(stream, ClampedBackwardTask<T, kHalvesOfAPack<N>>{*this});
  });
}

void GroupedColumnSum::OnCuda(Stream& stream) const {
  WithPacks(x.dtype, AllWide({x}), [&]<class T, int N>() {
    LaunchGrid(stream, SumGroupColumns<T, N>, dim3(CeilDiv(x.cols, kSumPacks * N), starts.rows - 1),
               {kSumPacks, kSumDepth}, *this);
  });
}

}  // namespace lockstep::kernels
