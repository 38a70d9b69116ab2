#pragma once

#include <algorithm>

#include "kernels/grouped_matmul.h"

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

  auto operands() { return std::tie(halves, entries, weights, y, dhalves, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// A product, and one of the two above on its result. On Hopper they are one kernel.
template <class Activation>
struct ActivatedMatmul {
  static constexpr const char* kName = "activated_grouped_matmul";
  static constexpr bool kBackward = std::is_same_v<Activation, ExpertActivationBackward>;
  static constexpr int64_t kColsOfAPart = 256;  // of a weight's gradient, on Hopper

  GroupedMatmul product;
  Activation activation;

  double flops() const { return product.flops(); }
  int64_t extra_bytes() const { return -product.c.bytes(); }
  int64_t ScratchBytes(DeviceKind device) const {
    const int64_t parts = kBackward ? product.c.rows * CeilDiv(product.c.cols, kColsOfAPart) : 0;
    return std::max(product.ScratchBytes(device), 4 * (parts + 1));
  }
  LS_SCALARS(product)
  auto operands() { return std::tuple_cat(product.operands(), activation.operands()); }
  void OneAfterTheOther(Stream& stream) const {
    Launch(stream, product);
    Launch(stream, activation);
  }
  void OnCpu(Stream& stream) const { OneAfterTheOther(stream); }
  void OnCuda(Stream& stream) const;
};

template <>
void ActivatedMatmul<ExpertActivation>::OnCuda(Stream& stream) const;
template <>
void ActivatedMatmul<ExpertActivationBackward>::OnCuda(Stream& stream) const;

}  // namespace lockstep::kernels
