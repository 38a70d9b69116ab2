#include "kernels/adamw.h"

#include "kernels/cpu/loops.h"
#include "kernels/fp8.h"

namespace lockstep::kernels {

void AdamW::OnCpu(Stream& stream) const {
  const AdamWRule shared_rule(*this);
  ParallelSpans(masters.size(), 2048, [&](int64_t begin, int64_t end) {
    const AdamWRule rule = shared_rule;  // a copy that no store can alias stays in registers
    const auto* gradient = gradients.data<float>();
    auto* master = masters.data<float>();
    auto* mean = exp_avg.data<float>();
    auto* square = exp_avg_sq.data<float>();
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) rule.Apply(gradient[i], master[i], mean[i], square[i]);
    if (!weights) return;
    auto* weight = weights.data<Bf16>();
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) weight[i] = master[i];
  });
  if (amax) ComputeAmax{masters, amax}.OnCpu(stream);
}

}  // namespace lockstep::kernels
