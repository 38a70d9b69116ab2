#pragma once

#include "kernels/cuda/hopper/clamped_epilogues.cuh"
#include "kernels/cuda/hopper/hopper.h"

// Chooses the epilogue of an ActivatedMatmul, for the grouped GEMMs in bf16 and in FP8.
namespace lockstep::kernels::hopper {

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

template <class Epilogue, class K, class Launch>
void WithBackwardEpilogue(const K& k, const Tensor& entries, Stream& stream, const Launch& launch) {
  static_assert(K::kColsOfAPart == kGroupedTile);
  const Tensor parts =
      Tensor::Dense(DType::kF32, entries.rows, CeilDiv(k.gemm.c.cols, kGroupedTile),
                    stream.Scratch(k.ScratchBytes(stream.target())) + sizeof(int));
  launch(Epilogue{k.activation, parts});
  ForEachPack<1>(stream, entries, SumParts{entries, parts, k.activation.dweights});
}

// Calls launch(epilogue).
template <class Activation, class Gemm, class Launch>
void WithEpilogueOf(const ActivatedMatmul<Activation, Gemm>& k, Stream& stream,
                    const Launch& launch) {
  if constexpr (std::is_same_v<Activation, ExpertActivation>) {
    launch(SwiGluEpilogue{k.activation});
  } else if constexpr (std::is_same_v<Activation, ClampedActivation>) {
    launch(ClampedEpilogue{k.activation});
  } else if constexpr (std::is_same_v<Activation, ExpertActivationBackward>) {
    WithBackwardEpilogue<SwiGluBackwardEpilogue>(k, k.activation.entries, stream, launch);
  } else {
    WithBackwardEpilogue<ClampedBackwardEpilogue>(k, k.activation.forward.entries, stream, launch);
  }
}

}  // namespace lockstep::kernels::hopper
