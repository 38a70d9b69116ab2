#pragma once

#include <cmath>

#include "kernels/attention.h"
#include "kernels/reduce.h"
#include "kernels/rowwise.h"

// An attention sink is a learned logit for each head, which joins the softmax's denominator and has
// no value. `sinks` is [heads, 1]; `out` and `lse` are laid out as in kernels/attention.h. Each of
// `sinks`, `out` and `dout` may be f32 or bf16.
namespace lockstep::kernels {

// The log-sum-exp of one head of one row of `out`.
LS_PORTABLE float& LseOf(const Tensor& lse, int64_t heads, int64_t row, int64_t head) {
  return lse.row<float>(row / lse.cols * heads + head)[row % lse.cols];
}

// Folds the sinks into the results of an attention, or of a ring's last merge. With this `out` and
// `lse`, AttentionBackward gives the gradients of the attention with its sinks.
struct AttentionSink {
  static constexpr const char* kName = "attention_sink";

  In sinks;
  Out out;
  Out lse;

  int64_t extra_bytes() const { return out.bytes() + lse.bytes(); }
  int64_t tasks() const { return lse.size(); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t row = task / sinks.rows;
    const int64_t head = task % sinks.rows;
    const int64_t width = out.cols / sinks.rows;
    float& own_lse = LseOf(lse, sinks.rows, row, head);
    // The reduction keeps the first member from writing before all have read.
    const AttentionMerge::Blend blend(team.Max(own_lse), LoadAt(sinks, head, 0));
    if (team.index() == 0) own_lse = blend.lse;
    for (int64_t i = team.index(); i < width; i += team.size()) {
      const int64_t at = row * out.stride + head * width + i;
      Store(out, at, blend.of_old * Load(out, at));
    }
  }

  auto operands() { return std::tie(sinks, out, lse); }
};

// Each head's sum of -exp(sink - lse) · (out · dout) over each part of the rows.
struct SinkGradientParts {
  static constexpr int64_t kRowsOfAPart = 16;

  In sinks;
  In out;
  In dout;
  In lse;
  Out parts;

  int64_t tasks() const { return parts.size(); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t first = task / sinks.rows * kRowsOfAPart;
    const int64_t head = task % sinks.rows;
    const int64_t width = out.cols / sinks.rows;
    const float sink = LoadAt(sinks, head, 0);
    float sum = 0;
    for (int64_t row = first; row < first + kRowsOfAPart && row < out.rows; ++row) {
      float dot = 0;
      for (int64_t col = head * width + team.index(); col < (head + 1) * width; col += team.size())
        dot += LoadAt(out, row, col) * LoadAt(dout, row, col);
      sum -= expf(sink - LseOf(lse, sinks.rows, row, head)) * dot;
    }
    sum = team.Sum(sum);
    if (team.index() == 0) parts.data<float>()[task] = sum;
  }
};

// Adds all those parts to dsinks, in a fixed order. `out` and `lse` are those that AttentionSink
// left.
struct AttentionSinkBackward {
  static constexpr const char* kName = "attention_sink_backward";

  In sinks;
  In out;
  In dout;
  In lse;
  Out dsinks;  // f32, dense

  int64_t ScratchBytes(const Target& target) const { return Parts(target).end(); }
  auto operands() { return std::tie(sinks, out, dout, lse, dsinks); }
  void OnAnyDevice(Stream& stream) const {
    Tensor parts = Parts(stream.target());
    parts.base = stream.Scratch(parts.end());
    Launch(stream, SinkGradientParts{sinks, out, dout, lse, parts});
    Launch(stream, ColumnSum{parts, dsinks});
  }

 private:
  // The partial sums lie in the scratch, after what the ColumnSum needs.
  Tensor Parts(const Target& target) const {
    Tensor parts =
        Tensor::Dense(DType::kF32, CeilDiv(out.rows, SinkGradientParts::kRowsOfAPart), sinks.rows);
    parts.offset = RoundUp(ColumnSum{parts, dsinks}.ScratchBytes(target), 256);
    return parts;
  }
};

}  // namespace lockstep::kernels
