#pragma once

#include "kernels/adamw.h"
#include "kernels/rowwise.h"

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
    if (momentum.dtype == DType::kF32) return Move<float>(task, team, factor);
    Move<Bf16>(task, team, factor);
  }
  template <class T, class Team>
  LS_TASK void Move(int64_t task, Team team, float factor) const {
    struct Old {
      float gradient, mean;
    };
    const auto read = [&](int64_t i) {
      return Old{factor * gradients.data<float>()[i], momentum.data<T>()[i]};
    };
    MapElementsOfTask(task, gradients.size(), team, read, [&](int64_t i, Old old) {
      const float mean = old.mean + rate * (old.gradient - old.mean);
      momentum.data<T>()[i] =
          std::is_same_v<T, float> ? mean : RoundAtRandom(mean, place.Draw(i, step).word[0]);
      gradients.data<float>()[i] = mean + rate * (old.gradient - mean);
    });
  }
  LS_SCALARS(rate, clip, place)
  auto operands() { return std::tie(step, norm_squared, gradients, momentum); }
};

// Cuts each row of x into as many runs as `parts` has columns, and sums the squares of each.
struct SquaresOfParts {
  static constexpr const char* kName = "squares_of_parts";
  static constexpr bool kTeamIsABlock = true;

  In x;       // f32
  Out parts;  // f32

  int64_t tasks() const { return parts.size(); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t length = (x.cols + parts.cols - 1) / parts.cols;
    const int64_t first = task % parts.cols * length;
    const int64_t end = first + length < x.cols ? first + length : x.cols;
    const float* row = x.row<float>(task / parts.cols);
    double sum = 0;
    for (int64_t i = first + team.index(); i < end; i += team.size()) sum += row[i] * row[i];
    const float total = team.Sum(static_cast<float>(sum));
    if (team.index() == 0) parts.data<float>()[task] = total;
  }
  auto operands() { return std::tie(x, parts); }
};

// The norm of a row whose parts SquaresOfParts has summed.
template <class Team>
LS_TASK float NormOfParts(const Tensor& parts, int64_t row, Team team) {
  float squares = 0;
  ForCols(parts.cols, team, [&](int64_t i) { squares += parts.row<float>(row)[i]; });
  return sqrtf(team.Sum(squares));
}

// Divides each row of x by its norm, from the parts of SquaresOfParts.
struct Normalize {
  static constexpr const char* kName = "normalize";

  In x;  // f32
  In parts;
  Out y;  // f32 or bf16

  int64_t tasks() const { return x.rows * CeilDiv(x.cols, kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t row = task % x.rows;
    const float scale = 1 / fmaxf(NormOfParts(parts, row, team), 1e-7F);
    MapElementsOfTask(
        task / x.rows, x.cols, team, [&](int64_t i) { return x.row<float>(row)[i]; },
        [&](int64_t i, float value) { Store(y, row * y.cols + i, scale * value); });
  }
  auto operands() { return std::tie(x, parts, y); }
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
  bool by_sign = false;  // of the direction, in place of its value

  int64_t extra_bytes() const { return masters.bytes(); }
  int64_t tasks() const { return CeilDiv(masters.size(), kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const float rate = *lr.data<float>();
    const auto moved = [&](int64_t i) {
      float along = direction.data<float>()[i];
      if (by_sign && along != 0) along = copysignf(1, along);
      return masters.data<float>()[i] * (1 - rate * weight_decay) - rate * scale * along;
    };
    MapElementsOfTask(task, masters.size(), team, moved, [&](int64_t i, float master) {
      masters.data<float>()[i] = master;
      if (weights) weights.data<Bf16>()[i] = master;
    });
  }
  LS_SCALARS(scale, weight_decay, by_sign)
  auto operands() { return std::tie(lr, direction, masters, weights); }
};

}  // namespace lockstep::kernels
