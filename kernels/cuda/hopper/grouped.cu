#include "kernels/cuda/hopper/expert_gemms.cuh"
#include "kernels/cuda/hopper/grouped_gemm.cuh"

namespace lockstep::kernels::hopper {
namespace {

template <Form kForm, class Epilogue>
void LaunchForm(const GroupedMatmul& k, const Epilogue& epilogue, Stream& stream) {
  LaunchGroupedGemm<kForm>(k.a, k.b, GroupedResult::Of(k, k.a.cols), epilogue, stream);
}

}  // namespace

void Run(const GroupedMatmul& k, Stream& stream) {
  switch (k.form) {
    case GroupedMatmul::kForward:
      return LaunchForm<Form::kForward>(k, TmaStoreEpilogue<Bf16>(k), stream);
    case GroupedMatmul::kInputGradient:
      return LaunchForm<Form::kInputGradient>(k, TmaStoreEpilogue<Bf16>(k), stream);
    case GroupedMatmul::kWeightGradient:
      return LaunchForm<Form::kWeightGradient>(k, TmaStoreEpilogue<float>(k), stream);
  }
}

template <class Activation>
void Run(const ActivatedMatmul<Activation>& k, Stream& stream) {
  constexpr Form kForm =
      ActivatedMatmul<Activation>::kBackward ? Form::kInputGradient : Form::kForward;
  WithEpilogueOf(k, stream,
                 [&](const auto& epilogue) { LaunchForm<kForm>(k.gemm, epilogue, stream); });
}

template void Run(const ActivatedMatmul<ExpertActivation>&, Stream&);
template void Run(const ActivatedMatmul<ExpertActivationBackward>&, Stream&);
template void Run(const ActivatedMatmul<ClampedActivation>&, Stream&);
template void Run(const ActivatedMatmul<ClampedActivationBackward>&, Stream&);

}  // namespace lockstep::kernels::hopper
