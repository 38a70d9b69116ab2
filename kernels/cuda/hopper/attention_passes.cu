#include "kernels/cuda/hopper/attention_passes.cuh"
#include "kernels/cuda/hopper/hopper.h"

namespace lockstep::kernels::hopper {
namespace {

using namespace attention;
using namespace attention::passes;

constexpr int kLanesOfAQuery = 8;

// Writes each query's lse · log2(e) and its delta, O · dO, and zeros past each sequence's end.
// Groups of lanes run over sequences, positions and heads, and fill every block.
__global__ void __launch_bounds__(256)
    FindStatistics(const __grid_constant__ AttentionBackward k, Tensor statistics) {
  const AttentionShape& shape = k.shape;
  const int padded = statistics.cols / 2;
  const unsigned index = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kLanesOfAQuery;
  const int head = index % shape.heads;
  const int query = index / shape.heads % padded;
  const int sequence = index / shape.heads / padded;
  const bool real = query < shape.length;
  const int64_t row = shape.Row(sequence, query);
  const int width = shape.value_dim();
  const float lse = real ? k.lse.data<float>()[shape.LseIndex(sequence, head, query)] : 0;
  float delta = 0;
  for (int col = threadIdx.x % kLanesOfAQuery * kWide; real && col < width;
       col += kLanesOfAQuery * kWide) {
    const auto values = Pack<Bf16, kWide>::Load(k.out, row, head * width + col);
    const auto gradients = Pack<Bf16, kWide>::Load(k.dout, row, head * width + col);
    for (int i = 0; i < kWide; ++i) delta += values[i] * gradients[i];
  }
  delta = WarpReduce(delta, Plus{}, kLanesOfAQuery);
  if (threadIdx.x % kLanesOfAQuery != 0) return;
  reinterpret_cast<float2*>(statistics.row<float>(sequence * shape.heads + head))[query] = {
      FiniteLse(lse), delta};
}

template <class P>
void LaunchPass(const AttentionBackward& k, Stream& stream, const Mask& mask,
                const Tensor& statistics, int* counter) {
  constexpr bool kOwnsKeys = P::kSide == Side::kKeys;
  const AttentionShape& shape = k.shape;
  const auto map = [&](const Tensor& of_queries, const Tensor& of_keys, bool keys, int rows) {
    return HeadsTensorMap(keys ? of_keys : of_queries, shape, keys ? shape.kv_heads : shape.heads,
                          rows);
  };
  const Params<P> params = {.a1 = map(k.q, k.k, kOwnsKeys, kRows),
                            .a2 = map(k.dout, k.v, kOwnsKeys, kRows),
                            .b1 = map(k.q, k.k, !kOwnsKeys, P::kCols),
                            .b2 = map(k.dout, k.v, !kOwnsKeys, P::kCols),
                            .mask = mask,
                            .tasks = {shape, cuda::UsableSms(stream), counter},
                            .statistics = statistics,
                            .da1 = kOwnsKeys ? k.dk : k.dq,
                            .da2 = k.dv,
                            .group = shape.group(),
                            .scale = shape.scale()};
  LaunchWithShared<SharedStorage<P>>(stream, FlashBackwardPass<P>, params.tasks.ctas(), kThreads,
                                     params);
}

}  // namespace

void RunInPasses(const AttentionBackward& k, Stream& stream) {
  const HopperScratch layout(k);
  Tensor statistics = layout.statistics;
  statistics.base = stream.Scratch(layout.bytes());
  auto* counters = reinterpret_cast<int*>(statistics.base);
  stream.Zero(counters, HopperScratch::kCounters * sizeof(int));
  const Mask mask = MakeMask(stream, k, counters + HopperScratch::kCounters);
  LaunchGrid(stream, FindStatistics, statistics.size() / 2 * kLanesOfAQuery / 256, 256, k,
             statistics);
  WithTileWidths(k.shape, [&]<int kHeadDim, int kValueDim>() {
    const auto launch = [&]<Gives... kGives>() {
      (LaunchPass<Pass<kHeadDim, kValueDim, kGives>>(k, stream, mask, statistics, counters++), ...);
    };
    if constexpr (HopperTiles::HoldDkAndDv(kHeadDim, kValueDim)) {
      launch.template operator()<Gives::kDq, Gives::kDkAndDv>();
    } else {
      launch.template operator()<Gives::kDq, Gives::kDk, Gives::kDv>();
    }
  });
}

}  // namespace lockstep::kernels::hopper
