#pragma once

#include <cmath>

#include "kernels/elementwise_update.h"

namespace lockstep::kernels {

// In one pass: clips the gradient, takes PyTorch's AdamW step and casts the new weights. All
// tensors are dense and of one length.
struct AdamW {
  static constexpr const char* kName = "adamw";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer, .runs_on_host = true};

  In lr;            // one f32
  In step;          // one f32, from 1
  In norm_squared;  // one f64: of the whole model's gradient
  In gradients;
  Out masters;
  Out exp_avg;
  Out exp_avg_sq;
  Out weights;  // bf16; absent if the weights are the masters, or in FP8
  // 1 - beta, which keeps its precision in f32 where a beta such as 0.999 would not.
  float rate1 = 0;
  float rate2 = 0;
  float eps = 0;
  float weight_decay = 0;
  float clip = 0;  // 0 for none
  Out amax;
  float lr_scale = 1;
  float steps_before = 0;  // that the moments have not seen, and bias correction does not count

  Tensor result() const { return masters; }

  int64_t extra_bytes() const { return 3 * masters.bytes(); }
  LS_SCALARS(rate1, rate2, eps, weight_decay, clip, lr_scale, steps_before)
  auto operands() {
    return std::tie(lr, step, norm_squared, gradients, masters, exp_avg, exp_avg_sq, weights, amax);
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// What the gradient is multiplied by, given its squared norm and the largest that it may have.
LS_PORTABLE float ClipFactor(const Tensor& norm_squared, float clip) {
  return clip > 0
             ? fminf(1, clip / (sqrtf(static_cast<float>(*norm_squared.data<double>())) + 1e-6F))
             : 1;
}

// The factors that all elements of a step share, and the update of one element.
class AdamWRule {
 public:
  LS_PORTABLE explicit AdamWRule(const AdamW& k) : rate1_(k.rate1), rate2_(k.rate2), eps_(k.eps) {
    const float lr = *k.lr.data<float>() * k.lr_scale;
    const float step = fmaxf(*k.step.data<float>() - k.steps_before, 1);
    clip_ = ClipFactor(k.norm_squared, k.clip);
    shrink_ = 1 - lr * k.weight_decay;
    step_size_ = lr / -expm1f(step * log1pf(-rate1_));
    unbias_ = 1 / sqrtf(-expm1f(step * log1pf(-rate2_)));
  }

  LS_PORTABLE void Apply(float gradient, float& master, float& mean, float& square) const {
    gradient *= clip_;
    mean += rate1_ * (gradient - mean);
    square += rate2_ * (gradient * gradient - square);
    master = master * shrink_ - step_size_ * mean / (sqrtf(square) * unbias_ + eps_);
  }

 private:
  float rate1_, rate2_, eps_, clip_, shrink_, step_size_, unbias_;
};

// AdamW with moments in bf16, and without an amax.
struct NarrowAdamW : AdamW {
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  LogicalPlace place;

  int64_t extra_bytes() const { return masters.bytes() + 2 * exp_avg.bytes(); }
  int64_t tasks() const { return CeilDiv(masters.size(), kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const AdamWRule rule(*this);
    ForElementsOfTask(task, masters.size(), team, [&](int64_t i) {
      float mean = exp_avg.data<Bf16>()[i];
      float square = exp_avg_sq.data<Bf16>()[i];
      rule.Apply(gradients.data<float>()[i], masters.data<float>()[i], mean, square);
      const RandomWords random = place.Draw(i, step);
      exp_avg.data<Bf16>()[i] = RoundAtRandom(mean, random.word[0]);
      exp_avg_sq.data<Bf16>()[i] = RoundAtRandom(square, random.word[1]);
      if (weights) weights.data<Bf16>()[i] = masters.data<float>()[i];
    });
  }
  LS_SCALARS(rate1, rate2, eps, weight_decay, clip, lr_scale, steps_before, place)

  // It runs as tasks, and not as AdamW does.
  void OnCpu(Stream& stream) const = delete;
  void OnCuda(Stream& stream) const = delete;
};

}  // namespace lockstep::kernels
