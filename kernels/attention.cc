#include "kernels/attention.h"

#include "kernels/alignment.h"

namespace lockstep::kernels {
namespace {

// From attention's times on an H100 at three shapes: the lengths at which it reaches half its best
// throughput, and the head width at which cuDNN's does.
constexpr double kHalfSpeedLength = 340;
constexpr double kHalfSpeedLengthBackward = 1150;
constexpr double kHalfSpeedWidth = 73;

// cuDNN's dropout mask would follow local indices, and so change with the layout.
template <class Kernel>
Choice CudnnOrPlain(const Kernel& k) {
  if (k.q.dtype != DType::kBf16) return {Backend::kPlain, "cuDNN's attention needs bf16"};
  if (k.place.dropout.rate != 0)
    return {Backend::kPlain, "cuDNN's attention cannot take attention dropout"};
  if (k.shape.head_dim % 8 != 0 || k.shape.head_dim > 128)
    return {Backend::kPlain,
            "cuDNN's attention needs a head_dim that is a multiple of 8 up to 128"};
  return {Backend::kCudnn};
}

// Keys for each query, counted so that a causal sequence has its length.
template <class Kernel>
double EffectiveLength(const Kernel& k) {
  return k.shape.length * (k.shape.causal ? 1 : 2);
}

template <class Kernel>
double CudnnShare(const Kernel& k) {
  const double length = EffectiveLength(k);
  return length / (length + kHalfSpeedLength) * (1 + kHalfSpeedWidth / 128) /
         (1 + kHalfSpeedWidth / k.shape.head_dim);
}

}  // namespace

Choice AttentionForward::Choose(const Target& target) const {
  return target.cuda() ? CudnnOrPlain(*this) : Choice{};
}

Pricing AttentionForward::PricingOn(const Target& target) const {
  const Backend backend = Choose(target).backend;
  if (backend == Backend::kPlain) return {KernelKind::kPlainAttention};
  return {KernelKind::kAttention, backend == Backend::kCudnn ? CudnnShare(*this) : 1};
}

int64_t AttentionForward::ScratchBytes(const Target& target) const {
  if (!target.cuda()) return 0;
  const bool cudnn = Choose(target).backend == Backend::kCudnn;
  return (cudnn ? RoundUp(DocumentBiasOf(*this).bytes(), 256) : 0) + 4096;
}

Choice AttentionBackward::Choose(const Target& target) const {
  if (!target.cuda()) return {};
  if (const Choice choice = CudnnOrPlain(*this); choice.backend == Backend::kPlain) return choice;
  if (!target.hopper_kernels) return {Backend::kCudnn, "Hopper's kernels are not at hand"};
  if (deterministic) return {Backend::kCudnn, "Hopper's attention is not deterministic"};
  if ((shape.head_dim != 64 && shape.head_dim != 128) || shape.length % 128 != 0 ||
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
  const int64_t per_row = (shape.group() > 1 ? 8 : 4) * shape.head_dim + 8;
  return length * shape.sequences * shape.heads * (per_row + (deterministic ? 2 * length : 0)) +
         RoundUp(DocumentBiasOf(*this).bytes(), 256) + 256;
}

}  // namespace lockstep::kernels
