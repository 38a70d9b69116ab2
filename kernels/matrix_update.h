#pragma once

#include "kernels/adamw.h"
#include "kernels/momentum.h"
#include "kernels/rowwise.h"

// The elementwise parts of optimizers that keep state for whole matrices. All tensors are dense and
// f32. `updates` has a row for each matrix, with its count of updates from 1.
namespace lockstep::kernels {

// Scales the gradient as clipping by the global norm asks.
struct ClipGradient {
  static constexpr const char* kName = "clip_gradient";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  In norm_squared;  // one f64
  Out gradients;
  float clip = 0;

  int64_t extra_bytes() const { return gradients.bytes(); }
  int64_t tasks() const { return CeilDiv(gradients.size(), kElementsOfATask); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const float factor = ClipFactor(norm_squared, clip);
    if (factor == 1) return;
    ForElementsOfTask(task, gradients.size(), team,
                      [&](int64_t i) { gradients.data<float>()[i] *= factor; });
  }
  LS_SCALARS(clip)
  auto operands() { return std::tie(norm_squared, gradients); }
};

struct CountUpdate {
  static constexpr const char* kName = "count_update";

  Out updates;

  int64_t tasks() const { return updates.rows; }
  template <class Team>
  LS_TASK void Task(int64_t matrix, Team team) const {
    if (team.index() == 0) ++updates.data<float>()[matrix];
  }
  auto operands() { return std::tie(updates); }
};

// Adam's coefficients. A rate is 1 - beta.
struct AdamRates {
  // What bias correction multiplies mean / √square by, after so many updates.
  LS_PORTABLE float Correction(float updates) const {
    const float seen = fmaxf(updates - unseen, 1);
    return sqrtf(-expm1f(seen * log1pf(-rate2))) / -expm1f(seen * log1pf(-rate1));
  }

  float rate1 = 0;
  float rate2 = 0;
  float eps = 0;
  float unseen = 0;  // the first updates, in which the moments get only zeros

  LS_SCALARS(rate1, rate2, eps, unseen)
};

// Moves Adam's moments, and gives direction = scale · mean / (√square + eps). With `updates`, that
// is corrected for the moments' bias. `direction` may be `gradients`.
struct AdamDirection {
  static constexpr const char* kName = "adam_direction";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer};

  In updates;
  In gradients;
  Out exp_avg;
  Out exp_avg_sq;
  Out direction;
  AdamRates rates;
  float scale = 1;

  int64_t extra_bytes() const { return 2 * exp_avg.bytes(); }
  int64_t tasks() const { return gradients.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    float factor = scale;
    if (updates) factor *= rates.Correction(Load(updates, row / (gradients.rows / updates.rows)));
    ForCols(gradients.cols, team, [&](int64_t i) {
      const float gradient = gradients.row<float>(row)[i];
      float& mean = exp_avg.row<float>(row)[i];
      float& square = exp_avg_sq.row<float>(row)[i];
      mean += rates.rate1 * (gradient - mean);
      square += rates.rate2 * (gradient * gradient - square);
      direction.row<float>(row)[i] = factor * mean / (sqrtf(square) + rates.eps);
    });
  }
  LS_SCALARS(rates, scale)
  auto operands() { return std::tie(updates, gradients, exp_avg, exp_avg_sq, direction); }
};

// For each row, one norm over the sum of another and eps.
struct NormRatio {
  static constexpr const char* kName = "norm_ratio";

  In numerator;  // parts, as is the denominator
  In denominator;
  Out ratios;
  float eps = 0;

  int64_t tasks() const { return ratios.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float above = NormOfParts(numerator, row, team);
    const float below = NormOfParts(denominator, row, team);
    if (team.index() == 0) ratios.data<float>()[row] = above / (below + eps);
  }
  LS_SCALARS(eps)
  auto operands() { return std::tie(numerator, denominator, ratios); }
};

// Multiplies each column of each matrix by its factor.
struct ScaleColumns {
  static constexpr const char* kName = "scale_columns";

  In factors;  // a row for each matrix
  Out y;

  int64_t extra_bytes() const { return y.bytes(); }
  int64_t tasks() const { return y.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const float* factor = factors.row<float>(row / (y.rows / factors.rows));
    ForCols(y.cols, team, [&](int64_t i) { y.row<float>(row)[i] *= factor[i]; });
  }
  auto operands() { return std::tie(factors, y); }
};

// Fira's limiter, as APOLLO uses it. Gives each matrix the factor that keeps its norm within
// `growth` times the last one, times `scale` and Adam's bias correction. A matrix whose last norm
// was zero starts afresh, or it would never move again.
struct LimitNormGrowth {
  static constexpr const char* kName = "limit_norm_growth";

  In updates;
  In parts;
  Out last_norms;
  Out factors;
  AdamRates rates;
  float growth = 1;
  float scale = 1;

  int64_t tasks() const { return factors.rows; }
  template <class Team>
  LS_TASK void Task(int64_t matrix, Team team) const {
    const float norm = NormOfParts(parts, matrix, team);
    if (team.index() != 0) return;
    float& last = last_norms.data<float>()[matrix];
    const float share = last > 0 && norm > growth * last ? growth * last / norm : 1;
    last = share * norm;
    factors.data<float>()[matrix] = share * scale * rates.Correction(Load(updates, matrix));
  }
  LS_SCALARS(rates, growth, scale)
  auto operands() { return std::tie(updates, parts, last_norms, factors); }
};

// One matrix's random projection, with normal elements of variance 1 / rows. It is the same for
// `every` updates, and needs no room between them.
struct DrawProjection {
  static constexpr const char* kName = "draw_projection";

  In updates;
  Out projection;
  uint64_t key = 0;
  int64_t every = 1;

  int64_t tasks() const { return projection.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const int64_t period = (static_cast<int64_t>(Load(updates, 0)) - 1) / every;
    const int64_t first = period * projection.size() + row * projection.cols;
    const float stddev = 1 / sqrtf(static_cast<float>(projection.rows));
    ForCols(projection.cols, team,
            [&](int64_t i) { projection.row<float>(row)[i] = stddev * Normal(key, first + i); });
  }
  LS_SCALARS(key, every)
  auto operands() { return std::tie(updates, projection); }
};

}  // namespace lockstep::kernels
