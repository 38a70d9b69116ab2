#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "parallel/zero/state.h"
#include "runtime/executor.h"

// Between a rank's state and a checkpoint's arrays.
namespace lockstep {

// Rows of a rect of the state, in one of its arrays.
struct StateSlice {
  StateSlice Rows(int64_t first, int64_t count) const {
    StateSlice rows = *this;
    rows.logical = {logical.first_row + first, logical.first_col, count, logical.cols};
    rows.values = values.Rows(first, count);
    if (ranges) rows.ranges = ranges.Rows(first, count);
    return rows;
  }
  // Files hold f32, whatever `values` do.
  int64_t bytes() const { return values.size() * SizeOf(DType::kF32); }
  void Download(Executor& executor, float* to) const;
  void Upload(Executor& executor, const float* from) const;

  // In the array.
  Rectangle place() const { return transposed ? logical.Transposed() : logical; }
  // A copy of `values` on the host, as the array sees it.
  Window Over(float* copy) const {
    const Window window = Window::Dense(logical, copy);
    return transposed ? window.Transposed() : window;
  }

  int64_t array = 0;
  bool transposed = false;
  Rectangle logical;                      // of a stack's member: as if all members lay side by side
  Tensor values;                          // without a buffer, they are zeros
  Tensor ranges;                          // of a moment in FP8
  bool optional = false;                  // it starts as zeros if a checkpoint lacks its array
  std::optional<Membership> residual_of;  // its node; all nodes' arrays are neighbours
};

std::vector<Array> ArraysOf(const State& state);

// All that this rank holds.
std::vector<StateSlice> HeldSlices(const State& state, bool with_optimizer);

// What this rank writes. Each element is one rank's, and replicas take equal shares.
std::vector<StateSlice> OwnSlices(const State& state);

}  // namespace lockstep
