#include "kernels/norm.h"

#include <bit>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// The threads that share threadIdx.y hold one run in registers, P packs each, so every element is
// read once.
namespace lockstep::kernels {
namespace {

constexpr int kThreads = NormBackward::kCudaThreads;

// Where a run lies in the tensors.
struct Place {
  __device__ Place(uint32_t run, const Tensor& x, uint32_t width) {
    const uint32_t runs = static_cast<uint32_t>(x.cols) / width;
    row = run / runs;
    col = run % runs * width;
  }
  int64_t row;
  int col;
};

// Calls body(p, column) for each of this thread's packs.
template <int N, int P, class Body>
__device__ void ForOwnPacks(int width, const Body& body) {
#pragma unroll(P <= 4 ? P : 1)
  for (int p = 0; p < P; ++p) {
    const int col = (p * blockDim.x + threadIdx.x) * N;
    if (col < width) body(p, col);
  }
}

template <class T, int N, int P>
__global__ void __launch_bounds__(kThreads) Normalise(const __grid_constant__ NormForward k) {
  using Values = Pack<T, N>;
  const int64_t run = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const int n = k.weight.size();
  const int width = run < k.statistics.rows ? n : 0;  // threads past the end still join the sums
  const Place at(run, k.x, n);

  Values x[P];
  float mean = 0;
  ForOwnPacks<N, P>(width, [&](int p, int col) {
    x[p] = Values::Load(k.x, at.row, at.col + col);
    if (k.residual) {
      const auto residual = Values::Load(k.residual, at.row, at.col + col);
      for (int i = 0; i < N; ++i) x[p][i] = T(x[p][i] + residual[i]);
      x[p].Store(k.sum, at.row, at.col + col);
    }
    for (int i = 0; i < N; ++i) mean += x[p][i];
  });
  mean = k.bias ? RowReduce(mean) / n : 0;

  float squares = 0;
  ForOwnPacks<N, P>(width, [&](int p, int /*col*/) {
    for (int i = 0; i < N; ++i) squares += (x[p][i] - mean) * (x[p][i] - mean);
  });
  const float scale = rsqrtf(RowReduce(squares) / n + k.eps);
  if (threadIdx.x == 0 && width > 0) k.statistics.data<float2>()[run] = {mean, scale};

  ForOwnPacks<N, P>(width, [&](int p, int col) {
    const auto weight = Values::Load(k.weight, 0, col);
    const auto bias = k.bias ? Values::Load(k.bias, 0, col) : Values{};
    for (int i = 0; i < N; ++i) x[p][i] = (x[p][i] - mean) * scale * weight[i] + bias[i];
    x[p].Store(k.y, at.row, at.col + col);
  });
}

// The threads go through many runs, and keep their columns' parameter gradients in registers.
template <class T, int N, int P, bool kBias>
__global__ void __launch_bounds__(kThreads, P == 1 ? 2 : 1)
    Differentiate(const __grid_constant__ NormBackward k, Tensor parts) {
  using Values = Pack<T, N>;
  const int n = k.weight.size();
  Pack<float, N> dweight[P] = {};
  Pack<float, N> dbias[P] = {};

  for (int64_t first = blockIdx.x * blockDim.y; first < k.statistics.rows; first += parts.rows) {
    const int64_t run = first + threadIdx.y;
    const int width = run < k.statistics.rows ? n : 0;
    const Place at(run, k.x, n);
    const float2 statistics = width > 0 ? k.statistics.data<float2>()[run] : float2{};
    const float scale = statistics.y;

    Values normal[P];
    Values gradient[P];
    Values residual[P];
    float along_ones = 0;
    float along_x = 0;
    ForOwnPacks<N, P>(width, [&](int p, int col) {
      normal[p] = Values::Load(k.x, at.row, at.col + col);
      gradient[p] = Values::Load(k.dy, at.row, at.col + col);
      residual[p] = k.residual ? Values::Load(k.residual, at.row, at.col + col) : Values{};
      const auto weight = Values::Load(k.weight, 0, col);
      for (int i = 0; i < N; ++i) {
        normal[p][i] = (normal[p][i] - statistics.x) * scale;
        dweight[p][i] += gradient[p][i] * normal[p][i];
        if (kBias) dbias[p][i] += gradient[p][i];
        gradient[p][i] *= weight[i];
        along_ones += gradient[p][i];
        along_x += gradient[p][i] * normal[p][i];
      }
    });
    along_ones = kBias ? RowReduce(along_ones) / n : 0;
    along_x = RowReduce(along_x) / n;

    ForOwnPacks<N, P>(width, [&](int p, int col) {
      for (int i = 0; i < N; ++i) {
        residual[p][i] += T(scale * (gradient[p][i] - along_ones - normal[p][i] * along_x));
      }
      residual[p].Store(k.dx, at.row, at.col + col);
    });
  }

  ForOwnPacks<N, P>(n, [&](int p, int col) {
    const int part = blockIdx.x * blockDim.y + threadIdx.y;
    dweight[p].Store(parts, part, col);
    if (kBias) dbias[p].Store(parts, part, n + col);
  });
}

// Calls body.operator()<T, N, P>(block) with the fewest packs a thread that cover `width`.
template <class Body>
void WithBlock(DType dtype, bool wide, int64_t width, int threads, const Body& body) {
  const auto needed = static_cast<unsigned>(std::min<int64_t>(CeilDiv(width, kWide), kThreads));
  const int x = needed < 32 ? std::bit_ceil(needed) : RoundUp(needed, 32);
  const dim3 block(x, std::max(1, threads / x));
  WithFloatType(dtype, [&]<class T>() {
    if (wide && width <= kThreads * kWide) {
      body.template operator()<T, kWide, 1>(block);
    } else if (wide && width <= kThreads * kWide * 4) {
      body.template operator()<T, kWide, 4>(block);
    } else {
      body.template operator()<T, 1, kMaxNormWidth / kThreads>(block);
    }
  });
}

}  // namespace

void NormForward::OnCuda(Stream& stream) const {
  const bool wide = AllWide({x, residual, AsRow(weight), AsRow(bias), sum, y});
  WithBlock(y.dtype, wide, weight.size(), 128, [&]<class T, int N, int P>(dim3 block) {
    LaunchGrid(stream, Normalise<T, N, P>, CeilDiv(statistics.rows, block.y), block, *this);
  });
}

void NormBackward::OnCuda(Stream& stream) const {
  const int64_t n = weight.size();
  const bool wide = AllWide({x, AsRow(weight), dy, residual, dx});
  WithBlock(x.dtype, wide, n, kThreads, [&]<class T, int N, int P>(dim3 block) {
    const int64_t blocks = std::min<int64_t>(kCudaBlocks, CeilDiv(statistics.rows, block.y));
    const Tensor parts = Tensor::Dense(DType::kF32, blocks * block.y, 2 * n,
                                       stream.Scratch(ScratchBytes(DeviceKind::kCuda)));
    LaunchGrid(stream, dbias ? Differentiate<T, N, P, true> : Differentiate<T, N, P, false>, blocks,
               block, *this, parts);
    AddParts(stream, parts.Cols(0, n), dweight);
    if (dbias) AddParts(stream, parts.Cols(n, n), dbias);
  });
}

}  // namespace lockstep::kernels
