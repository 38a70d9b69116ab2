#pragma once

#include "graph/step_io.h"
#include "kernels/exact_sum.h"

// Under run.reproducible, the last metric holds the exact sums of all others, as kernels::Digits.
// Micro-batches and ranks add to those, and the others are rounded from them at the end.
namespace lockstep {

inline constexpr const char* kDigitsMetric = "digits";

inline void AddDigitsMetric(Graph& graph) {
  int64_t sums = 0;
  for (const Metric& metric : graph.metrics) sums += metric.size;
  graph.metrics.push_back({.name = kDigitsMetric, .size = sums * kernels::Digits::kCount});
}

// The digits of some rows of `io.totals`.
inline Tensor DigitsOf(const StepIo& io, const Tensor& sums) {
  constexpr int kCount = kernels::Digits::kCount;
  return io.metric(kDigitsMetric)
      .Rows(sums.offset / SizeOf(sums.dtype) * kCount, sums.rows * kCount);
}

inline kernels::RoundDigits RoundMetrics(const StepIo& io) {
  const Tensor digits = io.metric(kDigitsMetric);
  return {digits, io.totals.Rows(0, io.totals.rows - digits.rows)};
}

}  // namespace lockstep
