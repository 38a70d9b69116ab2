#pragma once

#include <cstdint>

// What a kernel declares of itself, for the passes and the planner.
namespace lockstep {

// Kernels of one kind reach about the same share of their roofline bound.
enum class KernelKind : uint8_t {
  kMatmul,
  kFusedMatmul,
  kGroupedMatmul,
  kAttention,
  kAttentionBackward,
  kOrderedAttentionBackward,  // under run.deterministic on CUDA
  kPlainAttention,            // on CUDA, where cuDNN cannot serve
  kNorm,
  kActivation,
  kLoss,
  kOptimizer,
  kOther,
};

namespace kernels {

struct Traits {
  KernelKind kind = KernelKind::kOther;
  // With its field `accumulate` cleared, the kernel writes what it would have added to zeros.
  bool can_overwrite = false;
  // The kernel fills its one operand with zeros.
  bool zeroes = false;
  // Where its first result is offloaded, the host may run the kernel in the device's place.
  bool runs_on_host = false;
  // The kernel only starts a copy to the host, which waits for it where it first needs the result.
  bool downloads = false;
};

enum class Backend : uint8_t {
  kDefault,  // the device's only or usual implementation
  kHopper,   // kernels/cuda/hopper
  kCudnn,
  kUnfused,  // a GEMM, and then its epilogue as a kernel of its own
  kPlain,    // a fallback that serves every case, and is much slower
};

// The implementation that a kernel takes on a Target.
struct Choice {
  Backend backend = Backend::kDefault;
  // Why no faster one serves, in words for the user. Null if none would be faster.
  const char* reason = nullptr;
};

// How the planner prices a kernel on a Target.
struct Pricing {
  KernelKind kind = KernelKind::kOther;
  double share = 1;  // the part of its kind's best throughput that this shape allows
  int64_t launches = 1;
  bool host_waits = false;  // for the device, before it launches them
};

}  // namespace kernels
}  // namespace lockstep
