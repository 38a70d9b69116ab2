#include "kernels/cuda/hopper/hopper.h"

#include "kernels/cuda/hopper/clamped_epilogues.cuh"
#include "kernels/cuda/hopper/grouped_gemm.cuh"

namespace lockstep::kernels::hopper {
namespace {

// Adds up the tiles' shares of each routing weight's gradient.
struct SumParts {
  __device__ void operator()(int64_t row, int64_t /*col*/) const {
    const int entry = *entries.row<int>(row);
    if (entry < 0) return;
    float sum = 0;
    for (int part = 0; part < parts.cols; ++part) sum += parts.row<float>(row)[part];
    dweights.data<float>()[entry] = sum;
  }

  Tensor entries;
  Tensor parts;
  Tensor dweights;
};

template <Form kForm, class Epilogue>
void Launch(const GroupedMatmul& k, const Epilogue& epilogue, Stream& stream) {
  LaunchGroupedGemm<kForm>(k.a, k.b, GroupedResult::Of(k), epilogue, stream);
}

template <class Epilogue, class K>
void RunBackward(const K& k, const Tensor& entries, Stream& stream) {
  static_assert(K::kColsOfAPart == kGroupedTile);
  const Tensor parts =
      Tensor::Dense(DType::kF32, entries.rows, CeilDiv(k.gemm.c.cols, kGroupedTile),
                    stream.Scratch(k.ScratchBytes(stream.target())) + sizeof(int));
  Launch<Form::kInputGradient>(k.gemm, Epilogue{k.activation, parts}, stream);
  ForEachPack<1>(stream, entries, SumParts{entries, parts, k.activation.dweights});
}

}  // namespace

void Run(const GroupedMatmul& k, Stream& stream) {
  switch (k.form) {
    case GroupedMatmul::kForward:
      return Launch<Form::kForward>(k, TmaStoreEpilogue<Bf16>(k), stream);
    case GroupedMatmul::kInputGradient:
      return Launch<Form::kInputGradient>(k, TmaStoreEpilogue<Bf16>(k), stream);
    case GroupedMatmul::kWeightGradient:
      return Launch<Form::kWeightGradient>(k, TmaStoreEpilogue<float>(k), stream);
  }
}

void Run(const ActivatedMatmul<ExpertActivation>& k, Stream& stream) {
  Launch<Form::kForward>(k.gemm, SwiGluEpilogue{k.activation}, stream);
}

void Run(const ActivatedMatmul<ExpertActivationBackward>& k, Stream& stream) {
  RunBackward<SwiGluBackwardEpilogue>(k, k.activation.entries, stream);
}

void Run(const ActivatedMatmul<ClampedActivation>& k, Stream& stream) {
  Launch<Form::kForward>(k.gemm, ClampedEpilogue{k.activation}, stream);
}

void Run(const ActivatedMatmul<ClampedActivationBackward>& k, Stream& stream) {
  RunBackward<ClampedBackwardEpilogue>(k, k.activation.forward.entries, stream);
}

}  // namespace lockstep::kernels::hopper
