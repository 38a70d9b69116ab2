#include "kernels/cuda/hopper/hopper.h"

#include "kernels/cuda/hopper/grouped_gemm.cuh"

namespace lockstep::kernels::hopper {
namespace {

// Adds up the tiles' shares of each routing weight's gradient.
struct SumParts : SwiGluBackwardEpilogue {
  __device__ void operator()(int64_t row, int64_t /*col*/) const {
    const int entry = *k.entries.row<int>(row);
    if (entry < 0) return;
    float sum = 0;
    for (int part = 0; part < parts.cols; ++part) sum += parts.row<float>(row)[part];
    k.dweights.data<float>()[entry] = sum;
  }
};

}  // namespace

void Run(const GroupedMatmul& k, Stream& stream) {
  switch (k.form) {
    case GroupedMatmul::kForward:
      return LaunchGroupedGemm<Form::kForward>(k, TmaStoreEpilogue<Bf16>(k), stream);
    case GroupedMatmul::kInputGradient:
      return LaunchGroupedGemm<Form::kInputGradient>(k, TmaStoreEpilogue<Bf16>(k), stream);
    case GroupedMatmul::kWeightGradient:
      return LaunchGroupedGemm<Form::kWeightGradient>(k, TmaStoreEpilogue<float>(k), stream);
  }
}

void Run(const ActivatedMatmul<ExpertActivation>& k, Stream& stream) {
  LaunchGroupedGemm<Form::kForward>(k.gemm, SwiGluEpilogue{k.activation}, stream);
}

void Run(const ActivatedMatmul<ExpertActivationBackward>& k, Stream& stream) {
  static_assert(ActivatedMatmul<ExpertActivationBackward>::kColsOfAPart == kGroupedTile);
  const Tensor& y = k.activation.y;
  std::byte* scratch = stream.Scratch(k.ScratchBytes(stream.target())) + sizeof(int);
  const SwiGluBackwardEpilogue epilogue = {
      k.activation, Tensor::Dense(DType::kF32, y.rows, CeilDiv(y.cols, kGroupedTile), scratch)};
  LaunchGroupedGemm<Form::kInputGradient>(k.gemm, epilogue, stream);
  ForEachPack<1>(stream, k.activation.entries, SumParts{epilogue});
}

}  // namespace lockstep::kernels::hopper
