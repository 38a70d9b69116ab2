#include "train/metrics/needed_flops.h"

#include <cmath>

#include "compiler/layer_costs.h"
#include "kernels/attention_pairs.h"
#include "plan/kernel_cost.h"

namespace lockstep {

double KernelFlops::Of(const Instruction& instruction) {
  const double flops = instruction.kernel->flops();
  const auto mask = AttentionMaskOf(instruction);
  if (!mask || ends_.empty()) return flops;
  const auto& [shape, place] = *mask;
  const auto [share, is_new] =
      shares_.try_emplace({shape.options.window, shape.length, place.first_query, place.first_key});
  if (is_new) share->second = mask->ShareWithinDocuments(ends_, seq_len_);
  return flops * share->second;
}

StepFlops::StepFlops(const Job& job) : seq_len_(static_cast<int>(job.settings.data.seq_len)) {
  if (!job.settings.data.mask_documents) return;
  for (const Instruction& i : KernelsOfASequence(job)) {
    if (const auto mask = AttentionMaskOf(i))
      attention_[mask->shape.options.window] += i.kernel->flops() / seq_len_ / job.FlopsPerToken();
  }
}

double StepFlops::ShareOf(const Batch& batch, const World& world) const {
  if (attention_.empty()) return 1;
  double skipped = 0;
  for (const auto& [window, share] : attention_) {
    const kernels::AttentionMask mask = {{.length = seq_len_, .options = {.window = window}}};
    skipped += share * (1 - mask.ShareWithinDocuments(batch.ends, seq_len_));
  }
  constexpr double kUnit = 0x1p-40;  // ranks sum whole numbers
  return 1 - kUnit * static_cast<double>(world.Sum(std::llround(skipped / kUnit))) / world.size();
}

}  // namespace lockstep
