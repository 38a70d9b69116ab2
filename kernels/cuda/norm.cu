#include "kernels/cuda/norm.cuh"
#include "kernels/sandwich_norm.h"

namespace lockstep::kernels {
namespace {

using namespace norms;

// This thread's share of a run.
template <class T, int N, int P>
class OwnRun {
 public:
  using Values = Pack<T, N>;

  // Threads past the last run still join the sums.
  __device__ explicit OwnRun(const NormForward& k) : n_(k.weight.size()) {
    const int64_t run = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
    width_ = run < k.statistics.rows ? n_ : 0;
    row_ = run_ = min(run, k.statistics.rows - 1);
    if (k.x.cols == n_) return;
    const uint32_t runs = static_cast<uint32_t>(k.x.cols) / n_;
    row_ = run_ / runs;
    col_ = run_ % runs * n_;
  }

  // No branch stands between the loads of whole packs, so all of them are in flight together.
  __device__ void Load(const Tensor& from, Values (&x)[P]) const {
    ForOwnPacks<N, P>(N == 1 ? n_ : INT_MAX, [&](int p, int col) {
      x[p] = Values::Load(from, row_, col_ + min(col, n_ - N));
    });
  }

  // x += residual, which it also stores.
  __device__ void Add(Values (&x)[P], const Values (&residual)[P], const Tensor& sum) const {
    ForOwnPacks<N, P>(width_, [&](int p, int col) {
      for (int i = 0; i < N; ++i) x[p][i] += residual[p][i];
      x[p] = x[p].Rounded();
      x[p].Store(sum, row_, col_ + col);
    });
  }

  // Replaces x by its norm, and writes the statistics.
  __device__ void Normalise(const NormForward& k, Values (&x)[P]) const {
    const auto average = [&](const auto& term) {
      float sum = 0;
      ForOwnPacks<N, P>(width_, [&](int p, int /*col*/) {
        for (int i = 0; i < N; ++i) sum += term(x[p][i]);
      });
      return RowReduce(sum) / n_;
    };
    const float mean = k.bias ? average([](float value) { return value; }) : 0;
    const float scale =
        rsqrtf(average([&](float value) { return (value - mean) * (value - mean); }) + k.eps);
    if (threadIdx.x == 0 && width_ > 0) k.statistics.data<float2>()[run_] = {mean, scale};
    ForOwnPacks<N, P>(width_, [&](int p, int col) {
      const auto weight = Values::Load(k.weight, 0, col);
      const auto bias = k.bias ? Values::Load(k.bias, 0, col) : Values{};
      for (int i = 0; i < N; ++i)
        x[p][i] = (x[p][i] - mean) * scale * (weight[i] + k.offset) + bias[i];
    });
  }

  __device__ void StoreResult(const NormForward& k, const Values (&y)[P]) const {
    AmaxFinder<T> finder;
    ForOwnPacks<N, P>(width_, [&](int p, int col) {
      y[p].Store(k.y, row_, col_ + col);
      finder.See(y[p]);
    });
    finder.Report(k.amax);
  }

 private:
  int n_;
  int width_;
  uint32_t run_;
  int64_t row_;
  int col_ = 0;
};

template <class T, int N, int P, bool kResidual>
__global__ void __launch_bounds__(kThreads) Normalise(const __grid_constant__ NormForward k) {
  const OwnRun<T, N, P> run(k);
  Pack<T, N> x[P];
  run.Load(k.x, x);
  if constexpr (kResidual) {
    Pack<T, N> residual[P];
    run.Load(k.residual, residual);
    run.Add(x, residual, k.sum);
  }
  run.Normalise(k, x);
  run.StoreResult(k, x);
}

template <class T, int N, int P>
__global__ void __launch_bounds__(kThreads) NormaliseTwice(const __grid_constant__ SandwichNorm k) {
  const OwnRun<T, N, P> run(k.before);
  Pack<T, N> branch[P];
  Pack<T, N> x[P];
  run.Load(k.after.x, branch);
  run.Load(k.before.x, x);
  run.Normalise(k.after, branch);
  ForOwnPacks<N, P>(k.before.x.cols, [&](int p, int /*col*/) { branch[p] = branch[p].Rounded(); });
  run.Add(x, branch, k.before.sum);
  run.Normalise(k.before, x);
  run.StoreResult(k.before, x);
}

bool IsWide(const NormForward& k) {
  return AllWide({k.x, k.residual, AsRow(k.weight), AsRow(k.bias), k.sum, k.y});
}

// A run's loads, its sum and its stores follow one another, so a thread needs several packs to
// keep memory busy.
template <class Body>
void WithForwardBlock(const NormForward& k, bool wide, int usual_packs, Stream& stream,
                      const Body& body) {
  ResetAmax(k.amax, stream);
  const int packs = k.weight.size() < 256 ? 1 : usual_packs;
  WithBlock(k.y.dtype, wide, k.weight.size(), packs, 128, [&]<class T, int N, int P>(dim3 block) {
    body.template operator()<T, N, P>(CeilDiv(k.statistics.rows, block.y), block);
  });
}

}  // namespace

void NormForward::OnCuda(Stream& stream) const {
  WithForwardBlock(*this, IsWide(*this), /*usual_packs=*/4, stream,
                   [&]<class T, int N, int P>(dim3 grid, dim3 block) {
                     LaunchGrid(stream,
                                residual ? Normalise<T, N, P, true> : Normalise<T, N, P, false>,
                                grid, block, *this);
                   });
}

void SandwichNorm::OnCuda(Stream& stream) const {
  WithForwardBlock(before, IsWide(after) && IsWide(before), /*usual_packs=*/2, stream,
                   [&]<class T, int N, int P>(dim3 grid, dim3 block) {
                     LaunchGrid(stream, NormaliseTwice<T, N, P>, grid, block, *this);
                   });
}

}  // namespace lockstep::kernels
