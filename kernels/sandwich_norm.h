#pragma once

#include "kernels/norm.h"

namespace lockstep::kernels {

// The RMSNorm after a branch, the residual add, and the RMSNorm before the next branch. Both norms
// take whole rows. `after.y` is `before.residual`, and may stay unwritten.
struct SandwichNorm {
  static constexpr const char* kName = "sandwich_norm";
  static constexpr Traits kTraits = {.kind = KernelKind::kNorm};

  NormForward after;
  NormForward before;

  int64_t extra_bytes() const { return -2 * after.y.bytes(); }
  LS_SCALARS(after, before)
  auto operands() { return std::tuple_cat(after.operands(), before.operands()); }
  void OnCpu(Stream& stream) const {
    after.OnCpu(stream);
    before.OnCpu(stream);
  }
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
