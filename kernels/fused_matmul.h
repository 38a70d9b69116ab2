#pragma once

#include "kernels/activation.h"
#include "kernels/cross_entropy.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"

// A product, and the kernel that takes its result. On Hopper, that work is the product's epilogue.
// Elsewhere, and at odd sizes, the two run one after the other.
namespace lockstep::kernels {

// x, and `up` beside it, are the product's c.
struct MatmulActivation : ActivationForward {
  static constexpr const char* kName = "matmul+activation";

  Matmul product;

  double flops() const { return product.flops(); }
  int64_t extra_bytes() const { return -product.c.bytes(); }
  int64_t ScratchBytes(DeviceKind device) const { return product.ScratchBytes(device); }
  LS_SCALARS(product, kind)
  auto operands() { return std::tuple_cat(product.operands(), ActivationForward::operands()); }

  void OneAfterTheOther(Stream& stream) const {
    Launch(stream, product);
    Launch<ActivationForward>(stream, *this);
  }
  void OnCpu(Stream& stream) const { OneAfterTheOther(stream); }
  void OnCuda(Stream& stream) const;
};

// dy is the product's c, which may stay unwritten.
struct MatmulActivationBackward : ActivationBackward {
  static constexpr const char* kName = "matmul+activation_backward";
  static constexpr int64_t kRowsOfAPart = 32;  // of the sums, on Hopper

  Matmul product;
  Out sums;

  bool CanSum() const { return !dup; }
  double flops() const { return product.flops(); }
  int64_t extra_bytes() const { return -2 * product.c.bytes(); }
  int64_t ScratchBytes(DeviceKind device) const {
    return std::max({product.ScratchBytes(device), ColumnSum{dx, sums}.ScratchBytes(device),
                     256 + sums.bytes() * RoundUp(dx.rows, 256) / kRowsOfAPart});
  }
  LS_SCALARS(product, kind)
  auto operands() {
    return std::tuple_cat(product.operands(), ActivationBackward::operands(), std::tie(sums));
  }

  void OneAfterTheOther(Stream& stream) const {
    Launch(stream, product);
    Launch<ActivationBackward>(stream, *this);
    if (sums) Launch(stream, ColumnSum{dx, sums});
  }
  void OnCpu(Stream& stream) const { OneAfterTheOther(stream); }
  void OnCuda(Stream& stream) const;
};

// The logits are the product's c, and span the whole vocabulary.
struct MatmulCrossEntropy : CrossEntropy {
  static constexpr const char* kName = "matmul+cross_entropy";
  static constexpr int64_t kColsOfAPart = 192;  // of a row's sum, on Hopper

  Matmul product;

  double flops() const { return product.flops(); }
  int64_t extra_bytes() const { return -logits.bytes(); }
  int64_t ScratchBytes(DeviceKind device) const {
    return std::max(product.ScratchBytes(device),
                    256 + losses.bytes() * (CeilDiv(logits.cols, kColsOfAPart) + 2));
  }
  LS_SCALARS(product, slice, z_weight)
  auto operands() { return std::tuple_cat(product.operands(), CrossEntropy::operands()); }

  void OneAfterTheOther(Stream& stream) const {
    Launch(stream, product);
    Launch<CrossEntropy>(stream, *this);
  }
  void OnCpu(Stream& stream) const { OneAfterTheOther(stream); }
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
