#include "kernels/attention.h"

#include <algorithm>

#include "kernels/alignment.h"
#include "kernels/attention_hopper.h"
#include "kernels/attention_pairs.h"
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

template <class Kernel>
bool HopperServes(const Kernel& k, const Target& target) {
  return target.hopper_kernels && k.q.dtype == DType::kBf16 && k.shape.options.dropout == 0 &&
         k.shape.head_dim() % kWide == 0 && k.shape.value_dim() % kWide == 0 &&
         AllWide({k.q, k.k, k.v, k.out});
}

template <class Kernel>
double ForwardFlops(const Kernel& k) {
  const AttentionShape& s = k.shape;
  return 2 * AttentionMask{k.shape, k.place}.Pairs() * s.sequences * s.heads *
         (s.head_dim() + s.value_dim());
}

// The length of a causal sequence whose queries see as many keys in the mean.
template <class Kernel>
double EffectiveLength(const Kernel& k) {
  return 2 * AttentionMask{k.shape, k.place}.Pairs() / k.shape.length;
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
  if (!target.cuda()) return {};
  return HopperServes(*this, target) ? Choice{Backend::kHopper} : CudnnOrPlain(*this, target);
}

Pricing AttentionForward::PricingOn(const Target& target) const {
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kPlain) return {KernelKind::kPlainAttention};
  return {KernelKind::kAttention, backend == Backend::kDefault ? 1 : CudnnShare(*this)};
}

int64_t AttentionForward::ScratchBytes(const Target& target) const {
  if (!target.cuda()) return 0;
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kHopper) return HopperScratch(*this).bytes();
  return (backend == Backend::kCudnn ? CudnnStaging(*this).bytes() : 0) + 4096;
}

double AttentionBackward::flops() const { return 2 * ForwardFlops(*this); }

Choice AttentionBackward::Choose(const Target& target) const {
  if (!target.cuda()) return {};
  const Choice other = CudnnOrPlain(*this, target);
  if (!HopperServes(*this, target) || !AllWide({dout, dq, dk, dv})) return other;
  // Several passes compute the scores more often than cuDNN, which long runs of keys make up for.
  const bool cudnn_is_faster =
      !HopperHasOnePass(*this) && HopperTileWidth(shape) == 128 && EffectiveLength(*this) >= 4096;
  // With documents, or in a fixed order, cuDNN needs memory in proportion to length².
  const bool cudnn = other.backend == Backend::kCudnn && cudnn_is_faster && !ends && !deterministic;
  return cudnn ? other : Choice{Backend::kHopper};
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
// keeps the gradient of all scores. If it refuses, the plain kernel needs less.
int64_t AttentionBackward::ScratchBytes(const Target& target) const {
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kDefault) return 0;
  if (backend == Backend::kPlain) return lse.bytes();
  if (backend == Backend::kHopper)
    return HopperHasOnePass(*this) ? HopperOnePassBytes(*this) : HopperScratch(*this).bytes();
  const int64_t length = RoundUp(shape.length, 128);
  const int64_t per_row = 4 * shape.head_dim() + 8 +
                          (shape.group() > 1 ? 2 * (shape.head_dim() + shape.value_dim()) : 0);
  return length * shape.sequences * shape.heads * (per_row + (deterministic ? 2 * length : 0)) +
         CudnnStaging(*this).bytes() + 256;
}

}  // namespace lockstep::kernels
