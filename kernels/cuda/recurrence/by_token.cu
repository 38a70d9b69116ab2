// The recurrence token by token, and the choice between that and the tensor cores.
#include "kernels/cuda/recurrence/backends.h"
#include "kernels/cuda/team.cuh"
#include "kernels/recurrence_by_token.h"

namespace lockstep::kernels {
namespace {

constexpr int kColumnThreads = 32;  // of a block; few, so that few heads still use many SMs

// False, with nothing launched, if the kernel must go token by token.
template <class K>
bool RunOnTensorCores(Stream& stream, const K& kernel) {
  const Backend backend = kernel.Choose(stream.target()).backend;
  if (backend == Backend::kDefault) chunked::RunOnMma(stream, kernel);
  if constexpr (LOCKSTEP_WITH_CUTLASS) {  // or else no Target chooses it
    if (backend == Backend::kHopper) chunked::RunOnWgmma(stream, kernel);
  }
  return backend != Backend::kPlain;
}

template <class T, class K>
__global__ void ColumnKernel(const __grid_constant__ K kernel, int64_t tasks) {
  const int64_t task = int64_t{blockIdx.x} * kColumnThreads + threadIdx.x;
  if (task >= tasks) return;
  if constexpr (std::is_same_v<K, Sweep>) {
    by_token::SweepColumns<T, 1>(kernel, task);
  } else {
    by_token::SweepColumnsBack<T, 1>(kernel, task);
  }
}

template <class K>
void SweepOnCuda(Stream& stream, const K& kernel, int columns) {
  if (RunOnTensorCores(stream, kernel)) return;
  WithFloatType(kernel.in.q.dtype, [&]<class T>() {
    const int64_t tasks = by_token::StateColumns<T, 1>::Tasks(kernel.in.shape, columns);
    LaunchGrid(stream, ColumnKernel<T, K>, CeilDiv(tasks, kColumnThreads), kColumnThreads, kernel,
               tasks);
  });
}

template <class T>
struct GradientTasks : ChunkGradients {
  using Chunk = by_token::ChunkOfKeyHead<T, 1>;

  int64_t tasks() const { return Chunk::Tasks(in.shape); }
  __device__ void Task(int64_t task, Warp team) const { Chunk(*this, task).Run(team); }
};

}  // namespace

void PrepareChunks::OnCuda(Stream& stream) const { RunOnTensorCores(stream, *this); }
void Sweep::OnCuda(Stream& stream) const { SweepOnCuda(stream, *this, state_rows()); }
void SweepBack::OnCuda(Stream& stream) const { SweepOnCuda(stream, *this, in.shape.value_dim); }

void ChunkGradients::OnCuda(Stream& stream) const {
  if (RunOnTensorCores(stream, *this)) return;
  WithFloatType(in.q.dtype, [&]<class T>() { LaunchTasks<Warp>(stream, GradientTasks<T>{*this}); });
}

}  // namespace lockstep::kernels
