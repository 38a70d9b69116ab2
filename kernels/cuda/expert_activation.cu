#include "kernels/expert_activation.h"

#include "kernels/cuda/expert_activation.cuh"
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
      Activate(*this, row, col, weight, Pack<T, N>::Load(halves, row, col),
               Pack<T, N>::Load(halves, row, y.cols + col));
    }
  }
};

template <class T, int N>
struct BackwardTask : ExpertActivationBackward {
  int64_t tasks() const { return y.rows; }

  __device__ void Task(int64_t row, Warp team) const {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    const float weight = weights.data<float>()[entry];
    float dweight = 0;
    for (int col = team.index() * N; col < y.cols; col += team.size() * N) {
      dweight +=
          Differentiate(*this, row, col, weight, Pack<T, N>::Load(halves, row, col),
                        Pack<T, N>::Load(halves, row, y.cols + col), Pack<T, N>::Load(y, row, col));
    }
    dweight = team.Sum(dweight);
    if (team.index() == 0) dweights.data<float>()[entry] = dweight;
  }
};

}  // namespace

void ExpertActivation::OnCuda(Stream& stream) const {
  LaunchTasksInPacks<ForwardTask>(stream, *this, y.dtype, wide());
}

void ExpertActivationBackward::OnCuda(Stream& stream) const {
  LaunchTasksInPacks<BackwardTask>(stream, *this, y.dtype, wide());
}

}  // namespace lockstep::kernels
