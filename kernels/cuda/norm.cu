#include "kernels/cuda/norm.cuh"

namespace lockstep::kernels {
namespace {

using namespace norms;

// Where a run lies in the tensors.
struct Place {
  __device__ Place(uint32_t run, const Tensor& x, uint32_t width) : row(run) {
    if (x.cols == width) return;
    const uint32_t runs = static_cast<uint32_t>(x.cols) / width;
    row = run / runs;
    col = run % runs * width;
  }
  int64_t row;
  int col = 0;
};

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

  AmaxFinder<T> finder;
  ForOwnPacks<N, P>(width, [&](int p, int col) {
    const auto weight = Values::Load(k.weight, 0, col);
    const auto bias = k.bias ? Values::Load(k.bias, 0, col) : Values{};
    for (int i = 0; i < N; ++i)
      x[p][i] = (x[p][i] - mean) * scale * (weight[i] + k.offset) + bias[i];
    x[p].Store(k.y, at.row, at.col + col);
    finder.See(x[p]);
  });
  finder.Report(k.amax);
}

}  // namespace

void NormForward::OnCuda(Stream& stream) const {
  const bool wide = AllWide({x, residual, AsRow(weight), AsRow(bias), sum, y});
  ResetAmax(amax, stream);
  WithBlock(y.dtype, wide, weight.size(), 128, [&]<class T, int N, int P>(dim3 block) {
    LaunchGrid(stream, Normalise<T, N, P>, CeilDiv(statistics.rows, block.y), block, *this);
  });
}

}  // namespace lockstep::kernels
