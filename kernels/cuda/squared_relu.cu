#include "kernels/squared_relu.h"

#include "kernels/cuda/team.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct InPacks : SquaredRelu {
  __device__ void Task(int64_t row, Warp team) const { Row<Pack<T, N>, N>(row, team); }
};

}  // namespace

void SquaredRelu::OnCuda(Stream& stream) const {
  LaunchTasksInPacks<InPacks>(stream, *this, x.dtype, wide());
}

}  // namespace lockstep::kernels
