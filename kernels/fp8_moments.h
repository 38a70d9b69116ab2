#pragma once

#include "core/fp8.h"
#include "kernels/adamw.h"

// Moments in E4M3, with COAT's dynamic range expansion (Xi et al.). A group of neighbours keeps its
// largest and its smallest magnitude. Its values are raised to the power that stretches that range
// over all of E4M3's:
//
//   code = ±448 · (|value| / largest)^k,   where (smallest / largest)^k = 2⁻⁹ / 448
//
// A value other than zero never gets the code zero, so a second moment cannot vanish under its
// first. Encoding what was decoded gives the same codes, so checkpoints can hold plain values.
namespace lockstep::kernels {

inline constexpr int kMomentGroup = 64;

// What a group keeps beside its codes. Tensors hold it as one i32.
struct MomentRange {
  static constexpr float kLeastCode = 0x1p-9F;
  static constexpr float kLeastValue = 1e-35F;  // anything smaller counts as zero

  // 1 / k, which is 0 if all magnitudes are equal.
  LS_PORTABLE float Compression() const {
    return largest > smallest ? (log2f(largest) - log2f(smallest)) / log2f(E4M3::kMax / kLeastCode)
                              : 0;
  }

  Bf16 largest;
  Bf16 smallest;
};

// One moment of a run of whole groups. A team's member has every team.size()-th value of a group.
struct Fp8Moment {
  template <class Team>
  LS_TASK void Read(int64_t group, Team team, float* values) const {
    const MomentRange range = ranges.data<MomentRange>()[group];
    const float compression = range.Compression();
    for (int j = 0; j < kMomentGroup / team.size(); ++j) {
      const float code = codes.data<E4M3>()[group * kMomentGroup + j * team.size() + team.index()];
      float size = range.largest * exp2f(compression * log2f(fabsf(code) / E4M3::kMax));
      if (fabsf(code) == MomentRange::kLeastCode) size = range.smallest;
      values[j] = code == 0 ? 0 : copysignf(size, code);
    }
  }

  template <class Team>
  LS_TASK void Write(int64_t group, Team team, const float* values) const {
    float most = 0;
    float least = INFINITY;
    for (int j = 0; j < kMomentGroup / team.size(); ++j) {
      if (fabsf(values[j]) < MomentRange::kLeastValue) continue;
      most = fmaxf(most, fabsf(values[j]));
      least = fminf(least, fabsf(values[j]));
    }
    most = team.Max(most);
    least = fminf(-team.Max(-least), most);
    const MomentRange range = {most, least};
    const float compression = range.Compression();
    for (int j = 0; j < kMomentGroup / team.size(); ++j) {
      const float size = fabsf(values[j]);
      float code = E4M3::kMax;
      if (compression > 0 && size < most) {
        code *= size == least ? 0 : exp2f(log2f(size / range.largest) / compression);
        code = fmaxf(code, MomentRange::kLeastCode);
      }
      codes.data<E4M3>()[group * kMomentGroup + j * team.size() + team.index()] =
          size < MomentRange::kLeastValue ? 0 : copysignf(code, values[j]);
    }
    if (team.index() == 0) ranges.data<MomentRange>()[group] = range;
  }

  Tensor codes;
  Tensor ranges;
};

// AdamW with such moments, and without an amax.
struct Fp8AdamW : AdamW {
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  Out exp_avg_ranges;
  Out exp_avg_sq_ranges;

  int64_t extra_bytes() const { return masters.bytes() + 2 * exp_avg.bytes(); }
  int64_t tasks() const { return exp_avg_ranges.size(); }
  template <class Team>
  LS_TASK void Task(int64_t group, Team team) const {
    const AdamWRule rule(*this);
    const Fp8Moment first = {exp_avg, exp_avg_ranges};
    const Fp8Moment second = {exp_avg_sq, exp_avg_sq_ranges};
    float means[kMomentGroup];
    float squares[kMomentGroup];
    first.Read(group, team, means);
    second.Read(group, team, squares);
    for (int j = 0; j < kMomentGroup / team.size(); ++j) {
      const int64_t i = group * kMomentGroup + j * team.size() + team.index();
      rule.Apply(gradients.data<float>()[i], masters.data<float>()[i], means[j], squares[j]);
      if (weights) weights.data<Bf16>()[i] = masters.data<float>()[i];
    }
    first.Write(group, team, means);
    second.Write(group, team, squares);
  }
  auto operands() {
    return std::tuple_cat(AdamW::operands(), std::tie(exp_avg_ranges, exp_avg_sq_ranges));
  }

  // It runs as tasks, and not as AdamW does.
  void OnCpu(Stream& stream) const = delete;
  void OnCuda(Stream& stream) const = delete;
};

// The kernel Nesterov, with such a momentum.
struct Fp8Nesterov {
  static constexpr const char* kName = "nesterov";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  In norm_squared;  // one f64
  Out gradients;
  Out momentum;
  Out ranges;
  float rate = 0;
  float clip = 0;

  int64_t extra_bytes() const { return gradients.bytes() + momentum.bytes(); }
  int64_t tasks() const { return ranges.size(); }
  template <class Team>
  LS_TASK void Task(int64_t group, Team team) const {
    const float factor = ClipFactor(norm_squared, clip);
    const Fp8Moment moment = {momentum, ranges};
    float means[kMomentGroup];
    moment.Read(group, team, means);
    for (int j = 0; j < kMomentGroup / team.size(); ++j) {
      float& gradient =
          gradients.data<float>()[group * kMomentGroup + j * team.size() + team.index()];
      means[j] += rate * (factor * gradient - means[j]);
      gradient = means[j] + rate * (factor * gradient - means[j]);
    }
    moment.Write(group, team, means);
  }
  LS_SCALARS(rate, clip)
  auto operands() { return std::tie(norm_squared, gradients, momentum, ranges); }
};

}  // namespace lockstep::kernels
