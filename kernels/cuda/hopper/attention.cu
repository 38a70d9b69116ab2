#include "kernels/cuda/hopper/attention_backward.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels::hopper {
namespace {

using namespace attention;

// Finds the statistics, and zeroes the sums of dq.
template <int kWidth>
struct Prepare : AttentionBackward {
  __device__ void operator()(int64_t row, int64_t col) const {
    constexpr int kQueries = kStepSize / kWidth;
    const auto values = Pack<Bf16, kWide>::Load(out, row, col);
    const auto gradients = Pack<Bf16, kWide>::Load(dout, row, col);
    const int query = static_cast<int>(row) % shape.length;
    const int64_t at = shape.LseIndex(static_cast<int>(row) / shape.length, col / kWidth, query);
    const float own_lse = lse.data<float>()[at];
    float4* zeros = sums + 2 * int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    zeros[0] = zeros[blockDim.x] = {};
    float mean = 0;
    for (int i = 0; i < kWide; ++i) mean += values[i] * gradients[i];
    mean = WarpReduce(mean, Plus{}, kWidth / kWide);
    float* own = statistics + 2 * (at - query % kQueries) + PlaceOfQuery(query % kQueries);
    if (col % kWidth < 2 * kWide)
      own[col / kWide % 2 * kQueries] = col % kWidth == 0 ? own_lse * kLog2E : mean;
  }

  float* statistics;
  float4* sums;
};

// A block takes 64 queries by 64 columns.
template <int kWidth>
__global__ void __launch_bounds__(128)
    FinishDq(const float4* sums, Tensor dq, AttentionShape shape) {
  const int across = dq.cols / 64;
  const int col = blockIdx.x % across * 64;
  const int row = blockIdx.x / across * 64;
  const int64_t first =
      shape.LseIndex(row / shape.length, col / kWidth, row % shape.length) * kWidth +
      col % kWidth * 64;
  float own[32];
#pragma unroll
  for (int i = 0; i < 8; ++i)
    reinterpret_cast<float4*>(own)[i] = __ldcs(sums + first / 4 + 128 * i + threadIdx.x);
  StoreSums(own, shape.scale(), dq, row, col);
}

template <int kWidth>
void RunAtWidth(const AttentionBackward& k, Stream& stream) {
  const int blocks = cuda::Attribute(cudaDevAttrMultiProcessorCount);
  auto* room = reinterpret_cast<float*>(stream.Scratch(k.ScratchBytes(stream.target())));
  const Work work = {.q = StackedMapOf(k.q, 1, kStepSize / kWidth),
                     .k = StackedMapOf(k.k, 1, kKeys),
                     .v = StackedMapOf(k.v, 1, kKeys),
                     .dout = StackedMapOf(k.dout, 1, kStepSize / kWidth),
                     .shape = k.shape,
                     .place = k.place,
                     .ends = k.ends,
                     .dk = k.dk,
                     .dv = k.dv,
                     .statistics = room + k.q.size(),
                     .dq = reinterpret_cast<float4*>(room),
                     .tickets = reinterpret_cast<int*>(room + k.q.size() + 2 * k.lse.size()),
                     .group = k.shape.group(),
                     .scale = k.shape.scale(),
                     // Two tasks a block, a long and a short one.
                     .section = std::max(2 * blocks / (k.shape.length / kKeys), 1)};
  stream.Zero(work.tickets, sizeof(int));
  ForEachPack<kWide>(stream, k.out, Prepare<kWidth>{k, work.statistics, work.dq});
  LaunchWithShared<Shared<kWidth>>(
      stream, k.ends ? Backward<kWidth, true> : Backward<kWidth, false>, blocks, kThreads, work);
  LaunchGrid(stream, FinishDq<kWidth>, k.dq.size() / (64 * 64), 128, work.dq, Tensor(k.dq),
             k.shape);
}

}  // namespace

void Run(const AttentionBackward& k, Stream& stream) {
  k.shape.head_dim() == 64 ? RunAtWidth<64>(k, stream) : RunAtWidth<128>(k, stream);
}

}  // namespace lockstep::kernels::hopper
