#pragma once

#include <atomic>

#include "kernels/attention.h"
#include "kernels/rowwise.h"

namespace lockstep::kernels {

// largest = max(largest, value), from any number of threads. Neither is negative, so their bits are
// in the order of their values.
LS_TASK void RaiseAtomically(float& largest, float value) {
#ifdef __CUDACC__
  atomicMax(reinterpret_cast<int*>(&largest), __float_as_int(value));
#else
  const std::atomic_ref<float> shared(largest);
  float seen = shared.load();
  while (seen < value && !shared.compare_exchange_weak(seen, value)) {
  }
#endif
}

// Raises each head's element of `largest` to its largest logit, if that is above the threshold. No
// logit exceeds its row's log-sum-exp, so only the rows in which that is above are computed again.
struct LargestLogits {
  static constexpr const char* kName = "largest_logits";

  static LargestLogits Of(const AttentionForward& a, const Tensor& largest, float threshold) {
    return {a.q, a.k, Tensor(a.lse), a.ends, largest, a.shape, a.place, threshold};
  }

  In q;
  In k;
  In lse;
  In ends;
  Out largest;  // f32, for all heads of the whole attention
  AttentionShape shape;
  AttentionPlace place;
  float threshold = 0;

  int64_t bytes() const { return lse.bytes(); }
  int64_t tasks() const { return lse.size(); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    if (!(lse.data<float>()[task] > threshold)) return;
    const auto query = static_cast<int>(task % shape.length);
    const auto head = static_cast<int>(task / shape.length % shape.heads);
    const auto sequence = static_cast<int>(task / shape.length / shape.heads);
    const int width = shape.head_dim();
    float best = 0;
    for (int key = team.index(); key < (shape.causal ? query + 1 : shape.length);
         key += team.size()) {
      if (query >= FirstBlindQuery(*this, sequence, key)) continue;
      float dot = 0;
      for (int i = 0; i < width; ++i) {
        dot += LoadAt(q, shape.Row(sequence, query), head * width + i) *
               LoadAt(k, shape.Row(sequence, key), head / shape.group() * width + i);
      }
      best = fmaxf(best, shape.scale() * dot);
    }
    best = team.Max(best);
    if (team.index() == 0 && best > threshold)
      RaiseAtomically(largest.data<float>()[place.first_head + head], best);
  }
  LS_SCALARS(shape, place, threshold)
  auto operands() { return std::tie(q, k, lse, ends, largest); }
};

// Multiplies the rows of each head whose largest logit is above the threshold by
// (threshold / that logit)^power. A head has `rows` rows, and the next starts `stride` after it.
struct ClipHeads {
  static constexpr const char* kName = "clip_heads";

  In largest;  // f32 [ranks, heads]
  Out masters;
  Out weights;            // bf16; optional
  int64_t first_row = 0;  // of the masters, from the first head's; it may be negative
  int64_t rows = 0;
  int64_t stride = 0;
  float threshold = 0;
  float power = 1;

  int64_t bytes() const { return largest.bytes(); }
  int64_t tasks() const { return masters.rows; }
  template <class Team>
  LS_TASK void Task(int64_t row, Team team) const {
    const int64_t at = first_row + row;
    if (at < 0 || at / stride >= largest.cols || at % stride >= rows) return;
    float logit = 0;
    ForCols(largest.rows, team,
            [&](int64_t rank) { logit = fmaxf(logit, largest.row<float>(rank)[at / stride]); });
    logit = team.Max(logit);
    if (logit <= threshold) return;
    const float factor = powf(threshold / logit, power);
    ForCols(masters.cols, team, [&](int64_t i) {
      masters.row<float>(row)[i] *= factor;
      if (weights) weights.row<Bf16>(row)[i] = masters.row<float>(row)[i];
    });
  }
  LS_SCALARS(first_row, rows, stride, threshold, power)
  auto operands() { return std::tie(largest, masters, weights); }
};

}  // namespace lockstep::kernels
