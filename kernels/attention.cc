#include "kernels/attention.h"

#include <algorithm>

#include "kernels/alignment.h"
#include "kernels/cudnn_staging.h"

namespace lockstep::kernels {
namespace {

// From attention's times on an H100 at three shapes: the lengths at which it reaches half its best
// throughput, and the head width at which cuDNN's does.
constexpr double kHalfSpeedLength = 340;
constexpr double kHalfSpeedLengthBackward = 1150;
constexpr double kHalfSpeedWidth = 73;

// The widths for which cuDNN has a sound backward pass.
bool CudnnHasWidths(const Target& target, int head_dim, int value_dim) {
  if (head_dim % 8 != 0 || value_dim % 8 != 0) return false;
  if (std::max(head_dim, value_dim) <= 128) return true;
  const bool mla = head_dim == 192 && value_dim == 128;
  return target.hopper() ? mla || head_dim == value_dim
                         : mla && target.compute_capability / 10 == 10;
}

template <class Kernel>
Choice CudnnOrPlain(const Kernel& k, const Target& target) {
  if (k.q.dtype != DType::kBf16) return {Backend::kPlain, "cuDNN needs bf16"};
  // cuDNN's dropout mask would follow local indices, and so change with the layout.
  if (k.shape.options.dropout != 0) return {Backend::kPlain, "cuDNN cannot take attention dropout"};
  if (!CudnnHasWidths(target, k.shape.head_dim(), k.shape.value_dim()) ||
      !AllWide({k.q, k.k, k.v, k.out})) {
    return {Backend::kPlain,
            "cuDNN needs heads whose widths are multiples of 8 up to 128, or on Hopper up to 256; "
            "wider ones must be alike for keys and values, or 192 and 128"};
  }
  if (LiveLength(k) < std::min(k.shape.length, 2)) return {Backend::kPlain};  // next to no work
  return {Backend::kCudnn};
}

// The pairs of a query and a key that one head of one sequence scores, if it has one document. By
// the custom of MFU, a causal block has at most half of the square.
template <class Kernel>
double ScoredPairs(const Kernel& k) {
  const auto triangle = [](double side) { return side * (side + 1) / 2; };
  const double length = k.shape.length;
  const int window = LocalWindow(k);
  if (window <= 0) return k.shape.causal ? 0 : triangle(LiveLength(k));
  const double hidden = triangle(length - window);
  return k.shape.causal ? std::min(triangle(length) - hidden, length * length / 2)
                        : length * length - hidden;
}

template <class Kernel>
double ForwardFlops(const Kernel& k) {
  const AttentionShape& s = k.shape;
  return 2 * ScoredPairs(k) * s.sequences * s.heads * (s.head_dim() + s.value_dim());
}

// The length of a causal sequence whose queries see as many keys in the mean.
template <class Kernel>
double EffectiveLength(const Kernel& k) {
  return 2 * ScoredPairs(k) / k.shape.length;
}

template <class Kernel>
double CudnnShare(const Kernel& k) {
  const double length = EffectiveLength(k);
  return length / (length + kHalfSpeedLength) * (1 + kHalfSpeedWidth / 128) /
         (1 + kHalfSpeedWidth / std::min(k.shape.head_dim(), 128));
}

}  // namespace

double AttentionForward::flops() const { return ForwardFlops(*this); }

Choice AttentionForward::Choose(const Target& target) const {
  return target.cuda() ? CudnnOrPlain(*this, target) : Choice{};
}

Pricing AttentionForward::PricingOn(const Target& target) const {
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kPlain) return {KernelKind::kPlainAttention};
  return {KernelKind::kAttention, backend == Backend::kCudnn ? CudnnShare(*this) : 1};
}

int64_t AttentionForward::ScratchBytes(const Target& target) const {
  if (!target.cuda()) return 0;
  const bool cudnn = Choose(target).backend == Backend::kCudnn;
  return (cudnn ? CudnnStaging(*this).bytes() : 0) + 4096;
}

double AttentionBackward::flops() const { return 2 * ForwardFlops(*this); }

Choice AttentionBackward::Choose(const Target& target) const {
  if (!target.cuda()) return {};
  if (const Choice choice = CudnnOrPlain(*this, target); choice.backend == Backend::kPlain)
    return choice;
  if (!target.hopper_kernels) return {Backend::kCudnn, "Hopper's kernels are not at hand"};
  if (deterministic) return {Backend::kCudnn, "Hopper's attention is not deterministic"};
  if (LocalWindow(*this) < shape.length)
    return {Backend::kCudnn, "Hopper's attention has no window"};
  const int width = shape.head_dim();
  if ((width != 64 && width != 128) || shape.value_dim() != width || shape.length % 128 != 0 ||
      !AllWide({q, k, v, out, dout, dq, dk, dv}))
    return {Backend::kCudnn, "Hopper's attention needs heads of 64 or 128, and whole tiles of 128"};
  return {Backend::kHopper};
}

Pricing AttentionBackward::PricingOn(const Target& target) const {
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kDefault) return {KernelKind::kAttentionBackward};
  if (backend == Backend::kPlain) return {KernelKind::kPlainAttention};
  if (deterministic) return {KernelKind::kOrderedAttentionBackward, CudnnShare(*this)};
  const double length = EffectiveLength(*this);
  return {KernelKind::kAttentionBackward, length / (length + kHalfSpeedLengthBackward)};
}

// cuDNN keeps dq in f32, and under GQA dk and dv for every query head. To be deterministic it also
// keeps the gradient of all scores. Hopper's kernel, and the plain one if cuDNN refuses, need less.
int64_t AttentionBackward::ScratchBytes(const Target& target) const {
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kDefault) return 0;
  if (backend == Backend::kPlain) return lse.bytes();
  const int64_t length = RoundUp(shape.length, 128);
  const int64_t per_row = 4 * shape.head_dim() + 8 +
                          (shape.group() > 1 ? 2 * (shape.head_dim() + shape.value_dim()) : 0);
  return length * shape.sequences * shape.heads * (per_row + (deterministic ? 2 * length : 0)) +
         CudnnStaging(*this).bytes() + 256;
}

}  // namespace lockstep::kernels
