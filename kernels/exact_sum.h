#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/kernel.h"

// Sums that round nothing, and so give the same bits in any order and grouping, in a collective
// too. They are fixed-point numbers in f64, which adds integers up to 2⁵³ exactly and, unlike an
// integer type, passes a NaN on. All tensors are dense.
namespace lockstep::kernels {

// A sum of gradients is a multiple of the quantum, and at most 2⁵³ times that.
inline constexpr float kGradientQuantum = 0x1p-40F;
inline constexpr float kGradientRange = 0x1p13F;

// sums += x, rounded to the quantum. An element beyond the limit adds NaN.
struct AddTerm {
  static constexpr const char* kName = "add_term";
  static constexpr Traits kTraits = {.kind = KernelKind::kOptimizer, .can_overwrite = true};

  In x;             // f32
  Out sums;         // f64
  float limit = 1;  // a power of two, at most the range over the number of terms
  bool accumulate = true;

  LS_PORTABLE double Term(float value) const {
    const float rounded = rintf(value * (1 / kGradientQuantum)) * kGradientQuantum;
    return fabsf(value) <= limit ? rounded : NAN;
  }

  int64_t extra_bytes() const { return accumulate ? sums.bytes() : 0; }
  LS_SCALARS(limit, accumulate)
  auto operands() { return std::tie(x, sums); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// to += from, both f64
struct AddSums {
  static constexpr const char* kName = "add_sums";

  In from;
  Out to;

  int64_t extra_bytes() const { return to.bytes(); }
  auto operands() { return std::tie(from, to); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Rounds sums to f32 in place.
struct NarrowSums {
  static constexpr const char* kName = "narrow_sums";
  static constexpr int64_t kFirstWave = 1 << 16;  // elements

  In sums;  // f64
  Out y;    // f32, which starts where `sums` does

  // A sum of zeros has a sign that depends on the grouping, and loses it here.
  LS_PORTABLE static float Narrow(double sum) { return static_cast<float>(sum) + 0.F; }

  // Calls narrow(from, to, count) on waves that double in length. Each writes where the one before
  // has read, and the first goes through the scratch.
  template <class Wave>
  void InWaves(Stream& stream, const Wave& narrow) const {
    const int64_t bytes = ScratchBytes(stream.target());
    std::byte* head = stream.Scratch(bytes);
    narrow(sums.data<double>(), reinterpret_cast<float*>(head), bytes / SizeOf(y.dtype));
    stream.Copy(y.data(), head, bytes);
    for (int64_t at = kFirstWave; at < y.size(); at *= 2)
      narrow(sums.data<double>() + at, y.data<float>() + at, std::min(at, y.size() - at));
  }

  int64_t ScratchBytes(const Target& /*target*/) const {
    return std::min(y.size(), kFirstWave) * SizeOf(y.dtype);
  }
  auto operands() { return std::tie(sums, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// A number from 2⁻⁸⁰ to 2⁷⁴, as signed digits of 22 bits, the lowest first. Each is an f64, and so
// can take 2³¹ additions before it must carry.
struct Digits {
  static constexpr int kCount = 7;
  static constexpr double kBase = 0x1p22;
  static constexpr double kLowest = 0x1p-80;
  static constexpr double kHighest = 0x1p52;

  LS_PORTABLE void Add(double value) {
    double unit = kHighest;
    for (int d = kCount - 1; d >= 0; --d) {
      const double digit = trunc(value / unit);
      at[d] += digit;
      value -= digit * unit;
      unit /= kBase;
    }
  }

  // Equal numbers have equal digits once those have carried, and so round alike.
  LS_PORTABLE double Rounded() const {
    Digits carried = *this;
    for (int d = 0; d + 1 < kCount; ++d) {
      const double carry = floor(carried.at[d] / kBase);
      carried.at[d] -= carry * kBase;
      carried.at[d + 1] += carry;
    }
    double value = 0;
    for (int d = kCount - 1; d >= 0; --d) value = value * kBase + carried.at[d];
    return value * kLowest;
  }

  double at[kCount] = {};
};

// digits[i] += x[i]
struct AddToDigits {
  static constexpr const char* kName = "add_to_digits";

  In x;        // f64
  Out digits;  // a Digits for each

  Tensor elements() const { return x.Reshaped(1, x.size()); }
  LS_PORTABLE void operator()(int64_t /*row*/, int64_t i) const {
    digits.data<Digits>()[i].Add(x.data<double>()[i]);
  }

  auto operands() { return std::tie(x, digits); }
};

// y[i] = digits[i]
struct RoundDigits {
  static constexpr const char* kName = "round_digits";

  In digits;
  Out y;  // f64

  Tensor elements() const { return y.Reshaped(1, y.size()); }
  LS_PORTABLE void operator()(int64_t /*row*/, int64_t i) const {
    y.data<double>()[i] = digits.data<Digits>()[i].Rounded();
  }

  auto operands() { return std::tie(digits, y); }
};

// digits += Σ x², for results of NarrowSums.
struct AddSquaresToDigits {
  static constexpr const char* kName = "add_squares_to_digits";
  static constexpr int64_t kSpan = 1 << 15;

  In x;        // f32
  Out digits;  // one Digits

  // A square is a multiple of 2⁻⁸⁰ up to 2²⁶. Cut at 2⁻¹² and 2⁻⁵⁰, its three parts leave room in
  // an f64 for a span of them.
  LS_PORTABLE static void AddSquare(float value, double& high, double& middle, double& low) {
    const double square = double{value} * value;
    const double upper = (square + 0x1.8p40) - 0x1.8p40;
    const double centre = ((square - upper) + 0x1.8p2) - 0x1.8p2;
    high += upper;
    middle += centre;
    low += (square - upper) - centre;
  }

  auto operands() { return std::tie(x, digits); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
