#pragma once

#include <cmath>
#include <tuple>

#include "kernels/cross_entropy.h"
#include "kernels/kernel.h"
#include "kernels/math.h"

// The cross-entropy of a student's logits s, and their KL divergence from a teacher's logits t,
// both over the temperature T.
namespace lockstep::kernels {

// What both losses need to know of one slice of a row. Below, s and t count from their maxima, so
// large logits cost no precision.
struct PairStatistics {
  static constexpr int kFloats = 7;

  // The same sums, from maxima that are no smaller.
  LS_PORTABLE PairStatistics From(float new_max, float new_teacher_max, float coldness) const {
    const float lower = max - new_max;
    const float teacher_lower = teacher_max - new_teacher_max;
    const float teacher_factor = Exp(teacher_lower * coldness);
    const float new_teacher_sum = teacher_sum * teacher_factor;
    return {new_max,
            new_teacher_max,
            sum * Exp(lower),
            soft_sum * Exp(lower * coldness),
            new_teacher_sum,
            gap * teacher_factor + new_teacher_sum * (teacher_lower - lower),
            target};
  }

  float max;
  float teacher_max;
  float sum;          // of exp(s)
  float soft_sum;     // of exp(s / T)
  float teacher_sum;  // of exp(t / T)
  float gap;          // the sum of exp(t / T) · (t - s)
  float target;       // the student's logit of the target, or 0 if that lies in another slice
};

// The logits of both models, for the same slice of the vocabulary.
struct LogitPair {
  In teacher;
  In targets;  // i32, a row each
  VocabularySlice slice;
  float coldness = 1;  // 1 / T

  LS_SCALARS(slice, coldness)
};

struct MeasureLogitPair {
  static constexpr const char* kName = "logit_pair_statistics";
  static constexpr Traits kTraits = {.kind = KernelKind::kLoss};

  In logits;
  LogitPair pair;
  Out statistics;  // f32, a PairStatistics for each row

  LS_SCALARS(pair)
  auto operands() { return std::tie(logits, pair.teacher, pair.targets, statistics); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Writes each row's two losses, and replaces the student's logits by scale times the gradient of
//
//   (1 - weight) · cross-entropy + weight · T² · KL(teacher ‖ student) + z_weight · log(Σ exp(s))²
//
// A row with a negative target has no loss and no gradient.
struct DistillationLoss {
  static constexpr const char* kName = "distillation_loss";
  static constexpr Traits kTraits = {.kind = KernelKind::kLoss};

  // A row's gradient is a sum of three exponentials with these factors, less `drop` at the target.
  struct Slopes {
    LS_PORTABLE float At(float s, float t) const {
      return hard * Exp(s - max) + soft * Exp((s - max) * coldness) -
             teacher * Exp((t - teacher_max) * coldness);
    }

    float max, teacher_max, coldness;
    float hard, soft, teacher, drop;
  };

  Out logits;
  LogitPair pair;
  In statistics;  // of every slice, one after the other
  In scale;       // one f32
  Out losses;     // these three are f32, a row each
  Out divergences;
  Out log_sums;  // may be absent
  float weight = 0;
  float z_weight = 0;

  LS_PORTABLE PairStatistics CombineSlices(int64_t row) const {
    const auto* all = statistics.data<const PairStatistics>();
    PairStatistics whole = {all[row].max, all[row].teacher_max};
    for (int64_t i = row; i < statistics.rows; i += logits.rows) {
      whole.max = fmaxf(whole.max, all[i].max);
      whole.teacher_max = fmaxf(whole.teacher_max, all[i].teacher_max);
    }
    for (int64_t i = row; i < statistics.rows; i += logits.rows) {
      const PairStatistics part = all[i].From(whole.max, whole.teacher_max, pair.coldness);
      whole.sum += part.sum;
      whole.soft_sum += part.soft_sum;
      whole.teacher_sum += part.teacher_sum;
      whole.gap += part.gap;
      whole.target += part.target;
    }
    return whole;
  }

  LS_PORTABLE bool HasTarget(int64_t row) const { return *pair.targets.row<int>(row) >= 0; }

  LS_PORTABLE void WriteLosses(int64_t row, const PairStatistics& whole) const {
    const float divergence =
        whole.gap * pair.coldness / whole.teacher_sum + logf(whole.soft_sum / whole.teacher_sum);
    const bool valid = HasTarget(row);
    *losses.row<float>(row) = valid ? logf(whole.sum) + (whole.max - whole.target) : 0;
    *divergences.row<float>(row) = valid ? divergence : 0;
    if (log_sums) *log_sums.row<float>(row) = valid ? logf(whole.sum) + whole.max : 0;
  }

  LS_PORTABLE Slopes SlopesOf(int64_t row, const PairStatistics& whole) const {
    const float unit = HasTarget(row) ? *scale.data<float>() : 0;
    const float pull = 1 - weight + 2 * z_weight * (whole.max + logf(whole.sum));
    const float softened = unit * weight / pair.coldness;
    return {whole.max,
            whole.teacher_max,
            pair.coldness,
            unit * pull / whole.sum,
            softened / whole.soft_sum,
            softened / whole.teacher_sum,
            unit * (1 - weight)};
  }

  int64_t extra_bytes() const { return logits.bytes(); }

  LS_SCALARS(pair, weight, z_weight)
  auto operands() {
    return std::tie(logits, pair.teacher, pair.targets, statistics, scale, losses, divergences,
                    log_sums);
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
