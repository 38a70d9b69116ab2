#pragma once

#include "kernels/kernel.h"

// A routing weight scales the narrow row between an expert's two products, and not the wide one
// after them. So the second product's output is not needed for the weight's gradient.
namespace lockstep::kernels {

// y = silu(gate) · up · weights[entry]. Rows with a negative entry are left alone.
struct ExpertActivation {
  static constexpr const char* kName = "expert_activation";

  In halves;   // [rows, 2 · width]: gate, then up
  In entries;  // i32, a row each
  In weights;  // f32, dense
  Out y;

  auto operands() { return std::tie(halves, entries, weights, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

struct ExpertActivationBackward {
  static constexpr const char* kName = "expert_activation_backward";

  In halves;
  In entries;
  In weights;
  Out y;         // comes as its gradient, and leaves as itself
  Out dhalves;   // may be `halves`
  Out dweights;  // only at these entries

  int64_t extra_bytes() const { return y.bytes(); }
  auto operands() { return std::tie(halves, entries, weights, y, dhalves, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
