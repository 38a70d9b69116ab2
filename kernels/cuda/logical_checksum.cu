#include "kernels/logical_checksum.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kSpan = 1 << 14;

// A block takes one of a row's `spans`.
__global__ void LogicalChecksumKernel(const __grid_constant__ LogicalChecksum k, uint32_t spans) {
  using Total = unsigned long long;  // as atomicAdd spells it
  const int64_t row = blockIdx.x / spans;
  const int64_t first = blockIdx.x % spans * kSpan;
  const int count = static_cast<int>(min(k.x.cols - first, int64_t{kSpan}));
  uint64_t sum = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kThreads) sum += k.Term(row, first + i);
  sum = RowReduce(sum);
  if (threadIdx.x == 0) atomicAdd(k.total.data<Total>(), Total{sum});
}

}  // namespace

void LogicalChecksum::OnCuda(Stream& stream) const {
  const LogicalChecksum k = Joined();
  const int64_t spans = CeilDiv(k.x.cols, kSpan);
  LaunchGrid(stream, LogicalChecksumKernel, k.x.rows * spans, kThreads, k,
             static_cast<uint32_t>(spans));
}

}  // namespace lockstep::kernels
