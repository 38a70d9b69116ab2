#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// y = the sum of the rows of `parts`, first to last, in f32.
struct OrderedSum {
  static constexpr const char* kName = "ordered_sum";

  In parts;
  Out y;  // one row

  auto operands() { return std::tie(parts, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
