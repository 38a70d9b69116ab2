#include "kernels/expert_activation.h"

#include "kernels/activation.h"
#include "kernels/cuda/team.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct ForwardTask : ExpertActivation {
  int64_t tasks() const { return y.rows; }

  __device__ void Task(int64_t row, Warp team) const {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const float weight = weights.data<float>()[entry];
    for (int col = team.index() * N; col < y.cols; col += team.size() * N) {
      auto gate = Pack<T, N>::Load(halves, row, col);
      const auto up = Pack<T, N>::Load(halves, row, y.cols + col);
      for (int i = 0; i < N; ++i) gate[i] *= Sigmoid(gate[i]) * up[i] * weight;
      gate.Store(y, row, col);
    }
  }
};

template <class T, int N>
struct BackwardTask : ExpertActivationBackward {
  int64_t tasks() const { return y.rows; }

  __device__ void Task(int64_t row, Warp team) const {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const Curve curve(Nonlinearity::kSilu);
    const float weight = weights.data<float>()[entry];
    float dweight = 0;
    for (int col = team.index() * N; col < y.cols; col += team.size() * N) {
      const auto gate = Pack<T, N>::Load(halves, row, col);
      const auto up = Pack<T, N>::Load(halves, row, y.cols + col);
      const auto dy = Pack<T, N>::Load(y, row, col);
      Pack<T, N> out, dgate, dup;
      for (int i = 0; i < N; ++i) {
        const float open = Sigmoid(gate[i]);
        dweight += dy[i] * gate[i] * open * up[i];
        out[i] = gate[i] * open * up[i] * weight;
        dgate[i] = dy[i] * weight * up[i] * curve.Slope(gate[i], open);
        dup[i] = dy[i] * weight * gate[i] * open;
      }
      out.Store(y, row, col);
      dgate.Store(dhalves, row, col);
      dup.Store(dhalves, row, y.cols + col);
    }
    dweight = team.Sum(dweight);
    if (team.index() == 0) dweights.data<float>()[entry] = dweight;
  }
};

}  // namespace

void ExpertActivation::OnCuda(Stream& stream) const {
  WithPacks(y.dtype, AllWide({halves, y}),
            [&]<class T, int N>() { LaunchTasks<Warp>(stream, ForwardTask<T, N>{*this}); });
}

void ExpertActivationBackward::OnCuda(Stream& stream) const {
  WithPacks(y.dtype, AllWide({halves, y, dhalves}),
            [&]<class T, int N>() { LaunchTasks<Warp>(stream, BackwardTask<T, N>{*this}); });
}

}  // namespace lockstep::kernels
