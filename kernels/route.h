#pragma once

#include <climits>
#include <cmath>

#include "core/random.h"
#include "kernels/kernel.h"
#include "kernels/math.h"
#include "kernels/rowwise.h"
#include "kernels/team.h"

// A token's choices are a row of k experts, best first, and its weights a row of as many f32.
namespace lockstep::kernels {

inline constexpr int kNowhere = -1;  // in place of an expert or a row

// `padding` is i32, a row each, or absent. Such tokens go to experts, but count for nothing.
LS_PORTABLE bool IsPadding(const Tensor& padding, int64_t token) {
  return padding && *padding.row<int>(token) != 0;
}

inline constexpr int kMaxExpertGroups = 32;

// Group-limited routing: a token chooses only within its `top` best of `count` equal runs of
// experts. A run is as good as its two best experts together. A count of 0 is no limit.
struct ExpertGroups {
  int count = 0;
  int top = 0;

  LS_SCALARS(count, top)
};

struct RouteRule {
  bool sigmoid = false;   // each expert's score, or else a softmax over all
  bool normalize = true;  // makes a token's weights add up to 1
  float scale = 0;        // then multiplies them; 0 is none

  LS_PORTABLE float factor() const { return scale == 0 ? 1 : scale; }

  LS_SCALARS(sigmoid, normalize, scale)
};

// The scores of one token.
class Scores {
 public:
  template <class Team>
  LS_TASK Scores(const Tensor& logits, int64_t row, RouteRule rule, Team team)
      : logits_(logits.row<float>(row)), sigmoid_(rule.sigmoid) {
    for (int e = team.index(); e < logits.cols; e += team.size()) max_ = fmaxf(max_, logits_[e]);
    max_ = team.Max(max_);
    for (int e = team.index(); e < logits.cols; e += team.size()) sum_ += Exp(logits_[e] - max_);
    sum_ = team.Sum(sum_);
  }

  LS_TASK float operator[](int e) const { return sigmoid_ ? Sigmoid(logits_[e]) : Softmax(e); }
  LS_TASK float Softmax(int e) const { return Exp(logits_[e] - max_) / sum_; }
  LS_TASK float LogSumExp() const { return max_ + logf(sum_); }

  // Keeps a sum of sigmoids that have all underflowed from dividing by zero.
  static constexpr float kTiny = 1e-20F;

 private:
  const float* logits_;
  bool sigmoid_;
  float max_ = -INFINITY;
  float sum_ = 0;
};

// Picks the experts with the highest score plus bias; of equals, the first. The weights are the
// scores alone.
struct Route {
  static constexpr const char* kName = "route";

  In logits;  // f32 [tokens, experts]
  In bias;    // f32, optional
  Out choices;
  Out weights;
  RouteRule rule;
  // With these, i32 and a row each, the experts are drawn at random instead.
  In samples;
  In positions;
  uint64_t key = 0;
  ExpertGroups groups;

  int64_t tasks() const { return logits.rows; }

  // What experts are ranked by.
  LS_TASK float Merit(const Scores& scores, int64_t token, int e) const {
    if (samples)
      return Uniform(
          Philox(key, *samples.row<int>(token), *positions.row<int>(token), e, 0).word[0]);
    return bias ? scores[e] + bias.data<float>()[e] : logits.row<float>(token)[e];
  }

  // A bit for each group in which the token may choose.
  template <class Team>
  LS_TASK uint32_t OpenGroups(const Scores& scores, int64_t token, Team team) const {
    const int size = static_cast<int>(logits.cols) / groups.count;
    float merits[kMaxExpertGroups];
    for (int g = 0; g < groups.count; ++g) {
      float best = -INFINITY;
      float second = -INFINITY;
      for (int e = g * size + team.index(); e < (g + 1) * size; e += team.size()) {
        const float own = Merit(scores, token, e);
        second = fmaxf(second, fminf(best, own));
        best = fmaxf(best, own);
      }
      const float top = team.Max(best);
      const bool has_it = team.Min(best == top ? team.index() : INT_MAX) == team.index();
      merits[g] = top + team.Max(has_it ? second : best);
    }
    uint32_t open = 0;
    for (int g = 0; g < groups.count; ++g) {
      int better = 0;
      for (int h = 0; h < groups.count; ++h)
        better += merits[h] > merits[g] || (merits[h] == merits[g] && h < g) ? 1 : 0;
      if (better < groups.top) open |= 1U << g;
    }
    return open;
  }

  template <class Team>
  LS_TASK void Task(int64_t token, Team team) const {
    const Scores scores(logits, token, rule, team);
    const uint32_t open = groups.count > 0 ? OpenGroups(scores, token, team) : 1;
    const int size = static_cast<int>(logits.cols) / (groups.count > 0 ? groups.count : 1);
    float last_merit = INFINITY;
    int last = -1;
    float sum = Scores::kTiny;
    for (int j = 0; j < choices.cols; ++j) {
      float merit = -INFINITY;
      int best = INT_MAX;
      for (int g = 0; g * size < logits.cols; ++g) {
        const int end = (open >> g & 1) == 0 ? 0 : (g + 1) * size;
        for (int e = g * size + team.index(); e < end; e += team.size()) {
          const float own = Merit(scores, token, e);
          if (own > merit && (own < last_merit || (own == last_merit && e > last))) {
            merit = own;
            best = e;
          }
        }
      }
      last_merit = team.Max(merit);
      last = team.Min(merit == last_merit ? best : INT_MAX);
      const bool found = last != INT_MAX;  // unless the logits are NaN
      const float score = found ? scores[last] : NAN;
      sum += score;
      if (j % team.size() != team.index()) continue;
      choices.row<int>(token)[j] = found ? last : kNowhere;
      weights.row<float>(token)[j] = score * rule.factor();
    }
    for (int j = team.index(); rule.normalize && j < choices.cols; j += team.size()) {
      weights.row<float>(token)[j] /= sum;
    }
  }

  LS_SCALARS(rule, key, groups)
  auto operands() { return std::tie(logits, bias, samples, positions, choices, weights); }
};

// Finds the logits' gradient, from that of the weights and from two losses of each token that
// is not padding. With n such tokens in its sequence:
//
//   balance = experts · Σ_e (count of e in its sequence / n) · score_e / Σ score
//   z       = log(Σ exp logits)²
struct RouteBackward {
  static constexpr const char* kName = "route_backward";

  In logits;
  In choices;
  In dweights;
  In counts;   // i32 [sequences, experts]; absent without the balancing loss
  In samples;  // i32, a row each; modulo the sequences, a token's row of `counts`
  In scale;    // one f32, the weight of a token's loss
  Out dlogits;
  Out balance_losses;  // f32, a row each
  Out z_losses;
  RouteRule rule;
  float balance_weight = 0;
  float z_weight = 0;
  In padding;

  int64_t tasks() const { return logits.rows; }

  template <class Team>
  LS_TASK void Task(int64_t token, Team team) const {
    const Scores scores(logits, token, rule, team);
    const auto sum_over = [&](int64_t count, const auto& term) {
      float sum = 0;
      for (int i = team.index(); i < count; i += team.size()) sum += term(i);
      return team.Sum(sum);
    };
    const int* chosen = choices.row<int>(token);
    const float* dweight = dweights.row<float>(token);
    const auto picked = [&](int j) { return chosen[j] == kNowhere ? NAN : scores[chosen[j]]; };
    const float picked_sum = rule.normalize ? sum_over(choices.cols, picked) + Scores::kTiny : 1;
    const float pull = rule.factor() *
                       sum_over(choices.cols, [&](int j) { return dweight[j] * picked(j); }) /
                       picked_sum;
    // The gradient of choice j's score. Differences come first, since a saturated router's terms
    // cancel.
    const auto through_sum = [&](int j) {
      if (!rule.normalize) return dweight[j];
      float sum = dweight[j] * Scores::kTiny;
      for (int i = 0; i < choices.cols; ++i) sum += (dweight[j] - dweight[i]) * picked(i);
      return sum / picked_sum / picked_sum;
    };

    const bool counted = !IsPadding(padding, token);
    const float weight = counted ? *scale.data<float>() : 0;
    const int* count =
        counts && counted ? counts.row<int>(*samples.row<uint32_t>(token) % counts.rows) : nullptr;
    const float tokens = sum_over(count ? logits.cols : 0, [&](int e) { return count[e]; }) /
                         static_cast<float>(choices.cols);
    const float per_count = static_cast<float>(logits.cols) / tokens;
    const auto load = [&](int e) { return count ? per_count * static_cast<float>(count[e]) : 0; };
    const float all = sum_over(logits.cols, [&](int e) { return scores[e]; }) + Scores::kTiny;
    const float balance = sum_over(logits.cols, [&](int e) { return load(e) * scores[e]; }) / all;
    const float lse = scores.LogSumExp();

    const auto store = [&](int e, float from_weight) {
      const float dscore = weight * balance_weight * (load(e) - balance) / all + from_weight;
      // A softmax takes away Σ score · dscore, which is zero for whatever was normalized.
      const float through =
          rule.sigmoid ? (1 - scores[e]) * dscore : dscore - (rule.normalize ? 0 : pull);
      const float dlogit = scores[e] * through + weight * z_weight * 2 * lse * scores.Softmax(e);
      StoreAt(dlogits, token, e, dlogit);
    };
    // The chosen experts have a loop of their own, in which a warp's lanes do not diverge.
    for (int e = team.index(); e < logits.cols; e += team.size()) {
      bool is_chosen = false;
      for (int j = 0; j < choices.cols; ++j) is_chosen |= chosen[j] == e;
      if (!is_chosen) store(e, 0);
    }
    for (int j = team.index(); j < choices.cols; j += team.size()) {
      if (chosen[j] != kNowhere) store(chosen[j], rule.factor() * through_sum(j));
    }
    if (team.index() != 0) return;
    *balance_losses.row<float>(token) = balance;
    *z_losses.row<float>(token) = counted ? lse * lse : 0;
  }

  LS_SCALARS(rule, balance_weight, z_weight)
  auto operands() {
    return std::tie(logits, choices, dweights, counts, samples, scale, padding, dlogits,
                    balance_losses, z_losses);
  }
};

}  // namespace lockstep::kernels
