#pragma once

#include <cmath>

#include "core/dtype.h"

namespace lockstep {

// An FP8 value. Converts like Bf16, to the nearest value with ties to even, and saturates.
template <int kFractionBits>
class Fp8 {
 public:
  static constexpr DType kType = kFractionBits == 3 ? DType::kE4M3 : DType::kE5M2;
  static constexpr float kMax = kFractionBits == 3 ? 448 : 57344;

  Fp8() = default;
  LS_PORTABLE Fp8(float value) : bits_(Round(value)) {}

  LS_PORTABLE operator float() const {
    const uint32_t code = bits_ & 0x7F;
    const float size = code >> kFractionBits == 0 ? kSmallest * static_cast<float>(code)
                                                  : BitCast<float>((code << kDropped) + kRebias);
    return size > kMax ? NAN : (bits_ > 0x7F ? -size : size);
  }

  LS_PORTABLE static uint8_t Round(float value) {
    constexpr float kRounder = kSmallest * 0x1p23F;  // its last bit is worth the smallest value
    const float size = fabsf(value) < kMax ? fabsf(value) : kMax;
    const auto bits = BitCast<uint32_t>(size);
    const uint32_t normal =
        (bits - kRebias + (1 << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
    const uint32_t small = BitCast<uint32_t>(size + kRounder) - BitCast<uint32_t>(kRounder);
    const uint32_t code = size < kSmallest * (1 << kFractionBits) ? small : normal;
    return value != value ? 0x7F : code | BitCast<uint32_t>(value) >> 31 << 7;
  }

 private:
  static constexpr int kBias = (1 << (6 - kFractionBits)) - 1;
  static constexpr int kDropped = 23 - kFractionBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr float kSmallest = 1.F / (1 << (kBias - 1 + kFractionBits));

  uint8_t bits_;
};

using E4M3 = Fp8<3>;
using E5M2 = Fp8<2>;

LS_PORTABLE constexpr float MaxOf(DType fp8) {
  return fp8 == DType::kE4M3 ? E4M3::kMax : E5M2::kMax;
}

// Calls `body.operator()<T>()` with the type that holds `dtype`, which is E4M3 or E5M2.
template <class Body>
void WithFp8Type(DType dtype, Body&& body) {
  if (dtype == DType::kE4M3) {
    body.template operator()<E4M3>();
  } else {
    body.template operator()<E5M2>();
  }
}

}  // namespace lockstep
