#include <utility>

#include "kernels/cuda/hopper/block_gemm.cuh"
#include "kernels/cuda/hopper/expert_gemms.cuh"

namespace lockstep::kernels::hopper {
namespace {

struct BiasEpilogue : TmaStoreEpilogue<Bf16> {
  template <class Accum>
  __device__ void Finish(const Tile& tile, BoxCoord place, const Accum& acc,
                         StagingBox (&staging)[2]) const {
    const auto biased = [&](int i) {
      const int col = tile.col + accum::Col(i) + accum::LaneCol();
      return acc(i) + bias[min(col, static_cast<int>(c.cols) - 1)];
    };
    StoreStrip<Bf16>(map, tile.col, place, biased, staging);
  }

  const Bf16* bias;
};

// The runs of a split GEMM are groups that all add to one result.
struct SplitEpilogue : TmaStoreEpilogue<float> {
  static __device__ BoxCoord Begin(const Tile& /*tile*/, int row) { return {row, 0}; }
  static __device__ void Prefetch(const Tile& /*tile*/, int /*row*/) {}
};

void RunSplit(BlockMatmul k, int splits, Stream& stream) {
  if (!std::exchange(k.accumulate, true)) stream.Zero(k.c.data(), k.c.bytes());
  const SplitEpilogue epilogue = {TmaStoreEpilogue<float>(k)};
  k.groups.count = splits;
  blocks::LaunchBlockGemm(k, epilogue, stream);
}

}  // namespace

void Run(const BlockMatmul& k, Stream& stream) {
  if (const int splits = k.Splits(); splits > 1) return RunSplit(k, splits, stream);
  if (k.IsWeightGradient()) return blocks::LaunchBlockGemm(k, TmaStoreEpilogue<float>(k), stream);
  if (!k.bias) return blocks::LaunchBlockGemm(k, TmaStoreEpilogue<Bf16>(k), stream);
  blocks::LaunchBlockGemm(k, BiasEpilogue{TmaStoreEpilogue<Bf16>(k), k.bias.data<Bf16>()}, stream);
}

template <class Activation>
void Run(const ActivatedMatmul<Activation, BlockMatmul>& k, Stream& stream) {
  WithEpilogueOf(k, stream,
                 [&](const auto& epilogue) { blocks::LaunchBlockGemm(k.gemm, epilogue, stream); });
}

template void Run(const ActivatedMatmul<ExpertActivation, BlockMatmul>&, Stream&);
template void Run(const ActivatedMatmul<ExpertActivationBackward, BlockMatmul>&, Stream&);
template void Run(const ActivatedMatmul<ClampedActivation, BlockMatmul>&, Stream&);
template void Run(const ActivatedMatmul<ClampedActivationBackward, BlockMatmul>&, Stream&);

}  // namespace lockstep::kernels::hopper
