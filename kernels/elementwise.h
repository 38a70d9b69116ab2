#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// y = a + b
struct Add {
  static constexpr const char* kName = "add";

  In a;
  In b;
  Out y;

  auto operands() { return std::tie(a, b, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// y = x, each row times its factor. `y` may be `x`.
struct ScaleRows {
  static constexpr const char* kName = "scale_rows";

  In x;
  In factors;  // f32
  Out y;

  auto operands() { return std::tie(x, factors, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// y = factor · x
struct Scale {
  static constexpr const char* kName = "scale";

  In x;
  Out y;
  float factor = 1;

  LS_SCALARS(factor)
  auto operands() { return std::tie(x, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// y = cap · tanh(x / cap). With `backward`, it multiplies y, a gradient, by that function's slope.
struct SoftCap {
  static constexpr const char* kName = "soft_cap";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In x;
  Out y;
  float cap = 1;
  bool backward = false;

  int64_t extra_bytes() const { return backward ? y.bytes() : 0; }
  LS_SCALARS(cap, backward)
  auto operands() { return std::tie(x, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// to = from, or to += from. Converts between f32 and bf16; i32 keeps its bits.
struct Copy {
  static constexpr const char* kName = "copy";
  static constexpr Traits kTraits = {.can_overwrite = true};

  In from;
  Out to;
  bool accumulate = false;

  int64_t extra_bytes() const { return accumulate ? to.bytes() : 0; }
  LS_SCALARS(accumulate)
  auto operands() { return std::tie(from, to); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Copies to the host, which waits for it.
struct Download {
  static constexpr const char* kName = "download";
  static constexpr Traits kTraits = {.downloads = true};

  In from;  // dense
  Out to;   // in memory from Device::AllocateOnHost

  auto operands() { return std::tie(from, to); }
  void OnAnyDevice(Stream& stream) const { stream.Copy(to.data(), from.data(), from.bytes()); }
};

// Does nothing. As it may write y, the stream waits for all that uses y, whose memory is then free.
struct Release {
  static constexpr const char* kName = "release";

  Out y;

  static int64_t bytes() { return 0; }
  auto operands() { return std::tie(y); }
  void OnAnyDevice(Stream& /*stream*/) const {}
};

struct Zero {
  static constexpr const char* kName = "zero";
  static constexpr Traits kTraits = {.zeroes = true};

  Out y;  // dense

  auto operands() { return std::tie(y); }
  void OnAnyDevice(Stream& stream) const { stream.Zero(y.data(), y.bytes()); }
};

}  // namespace lockstep::kernels
