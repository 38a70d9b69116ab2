#pragma once

#include "kernels/adamw.h"

// The elementwise parts of optimizers that work on whole matrices. All tensors are dense.
namespace lockstep::kernels {

// Clips the gradient, moves the momentum towards it, and replaces it with Nesterov's look-ahead.
struct Nesterov {
  static constexpr const char* kName = "nesterov";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  In step;          // one f32
  In norm_squared;  // one f64
  Out gradients;
  Out momentum;    // f32 or bf16
  float rate = 0;  // 1 less the momentum's decay
  float clip = 0;
  LogicalPlace place;

  int64_t extra_bytes() const { return gradients.bytes() + momentum.bytes(); }
  int64_t tasks() const { return CeilDiv(gradients.size(), kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const float factor = ClipFactor(norm_squared, clip);
    ForElementsOfTask(task, gradients.size(), team, [&](int64_t i) {
      const float gradient = factor * gradients.data<float>()[i];
      const float mean = Load(momentum, i) + rate * (gradient - Load(momentum, i));
      Store(
          momentum, i,
          momentum.dtype == DType::kF32 ? mean : RoundAtRandom(mean, place.Draw(i, step).word[0]));
      gradients.data<float>()[i] = mean + rate * (gradient - mean);
    });
  }
  LS_SCALARS(rate, clip, place)
  auto operands() { return std::tie(step, norm_squared, gradients, momentum); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// y = (of_a · a + of_b · b) / √squares, in any mix of f32 and bf16. `b` and `squares` are optional.
struct Combine {
  static constexpr const char* kName = "combine";

  In a;
  In b;
  In squares;  // one f64
  Out y;
  float of_a = 1;
  float of_b = 1;

  int64_t tasks() const { return CeilDiv(y.size(), kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const float scale =
        squares ? 1 / fmaxf(static_cast<float>(sqrt(*squares.data<double>())), 1e-7F) : 1;
    ForElementsOfTask(task, y.size(), team, [&](int64_t i) {
      Store(y, i, scale * (of_a * Load(a, i) + (b ? of_b * Load(b, i) : 0)));
    });
  }
  LS_SCALARS(of_a, of_b)
  auto operands() { return std::tie(a, b, squares, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// masters -= lr · (weight_decay · masters + scale · direction), and casts the new weights.
struct Descend {
  static constexpr const char* kName = "descend";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  In lr;  // one f32
  In direction;
  Out masters;
  Out weights;  // bf16; optional
  float scale = 1;
  float weight_decay = 0;

  int64_t extra_bytes() const { return masters.bytes(); }
  int64_t tasks() const { return CeilDiv(masters.size(), kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const float rate = *lr.data<float>();
    ForElementsOfTask(task, masters.size(), team, [&](int64_t i) {
      float& master = masters.data<float>()[i];
      master = master * (1 - rate * weight_decay) - rate * scale * direction.data<float>()[i];
      if (weights) weights.data<Bf16>()[i] = master;
    });
  }
  LS_SCALARS(scale, weight_decay)
  auto operands() { return std::tie(lr, direction, masters, weights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
