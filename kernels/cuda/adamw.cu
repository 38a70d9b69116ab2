#include "kernels/adamw.h"

#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <int N>
struct UpdatePack : AdamW {
  __device__ void operator()(int64_t /*row*/, int64_t at) const {
    using Floats = Pack<float, N>;
    const auto gradient = Floats::Load(gradients, 0, at);
    auto master = Floats::Load(masters, 0, at);
    auto mean = Floats::Load(exp_avg, 0, at);
    auto square = Floats::Load(exp_avg_sq, 0, at);
    const AdamWRule rule(*this);
    Pack<Bf16, N> weight;
    for (int i = 0; i < N; ++i) {
      rule.Apply(gradient[i], master[i], mean[i], square[i]);
      weight[i] = master[i];
    }
    master.Store(masters, 0, at);
    mean.Store(exp_avg, 0, at);
    square.Store(exp_avg_sq, 0, at);
    if (weights) weight.Store(weights, 0, at);
    AmaxFinder<float> finder;
    finder.See(master);
    finder.Report(amax);
  }
};

}  // namespace

void AdamW::OnCuda(Stream& stream) const {
  const Tensor all = AsRow(masters);
  ResetAmax(amax, stream);
  if (AllWide({all, AsRow(gradients), AsRow(exp_avg), AsRow(exp_avg_sq), AsRow(weights)})) {
    ForEachPack<kWide>(stream, all, UpdatePack<kWide>{*this});
  } else {
    ForEachPack<1>(stream, all, UpdatePack<1>{*this});
  }
}

}  // namespace lockstep::kernels
