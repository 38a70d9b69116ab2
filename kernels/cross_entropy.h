#pragma once

#include <cmath>

#include "kernels/kernel.h"

namespace lockstep::kernels {

// The columns of the logits that are real: `count` ids from `first` on. The rest is padding.
struct VocabularySlice {
  int64_t first = 0;
  int64_t count = 0;

  LS_SCALARS(first, count)
};

// What a softmax needs to know of one slice of a row.
struct RowStatistics {
  float max;
  float sum;     // of exp(logit - max)
  float target;  // the target's logit, or 0 if it lies in another slice
};

struct LogitStatistics {
  static constexpr const char* kName = "logit_statistics";
  static constexpr Traits kTraits = {.kind = KernelKind::kLoss};

  In logits;
  In targets;      // i32, a row each
  Out statistics;  // f32 [rows, 3], a RowStatistics each
  VocabularySlice slice;

  LS_SCALARS(slice)
  auto operands() { return std::tie(logits, targets, statistics); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Writes each row's loss. If `scale` is present, it replaces each row of logits by one that gives
// scale · ∂loss/∂logits when multiplied by the row's factor. The GEMMs that follow apply those,
// so a kernel may write exp(logit) before it knows their sum. A row with a negative target has no
// loss, and a factor of 0.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  static constexpr Traits kTraits = {.kind = KernelKind::kLoss};

  Out logits;
  In targets;
  In statistics;  // of every slice, one after the other; absent if this slice is the only one
  In scale;       // one f32
  Out losses;     // f32, a row each
  VocabularySlice slice;
  Out factors;  // f32, a row each
  // Adds the gradient of z_weight · log(Σ exp(logit))². The losses stay without that term.
  float z_weight = 0;
  Out log_sums;  // f32, a row each; may be absent

  LS_PORTABLE RowStatistics CombineSlices(int64_t row) const;
  // For a row of exp(logit - whole.max): the softmax's weight in the gradient, and what the
  // target's entry must lose.
  LS_PORTABLE float Pull(const RowStatistics& whole) const {
    const float pull = 1 + 2 * z_weight * (whole.max + logf(whole.sum));
    return fabsf(pull) < 1e-6F ? 1e-6F : pull;
  }
  LS_PORTABLE float TargetDrop(const RowStatistics& whole) const { return whole.sum / Pull(whole); }
  // All results but the logits.
  LS_PORTABLE void WriteRow(int64_t row, const RowStatistics& whole) const {
    const bool valid = *targets.row<int>(row) >= 0;
    *losses.row<float>(row) = valid ? logf(whole.sum) + (whole.max - whole.target) : 0;
    if (log_sums) *log_sums.row<float>(row) = valid ? logf(whole.sum) + whole.max : 0;
    if (scale) *factors.row<float>(row) = valid ? *scale.data<float>() / TargetDrop(whole) : 0;
  }

  int64_t extra_bytes() const { return scale ? logits.bytes() : 0; }
  LS_SCALARS(slice, z_weight)
  auto operands() {
    return std::tie(logits, targets, statistics, scale, losses, factors, log_sums);
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

LS_PORTABLE RowStatistics CrossEntropy::CombineSlices(int64_t row) const {
  const auto* all = statistics.data<const RowStatistics>();
  RowStatistics whole = all[row];
  for (int64_t i = row + logits.rows; i < statistics.rows; i += logits.rows) {
    const float max = fmaxf(whole.max, all[i].max);
    whole = {max, whole.sum * expf(whole.max - max) + all[i].sum * expf(all[i].max - max),
             whole.target + all[i].target};
  }
  return whole;
}

}  // namespace lockstep::kernels
