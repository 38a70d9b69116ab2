#include "kernels/matmul.h"

#include "kernels/fp8.h"

namespace lockstep::kernels {
namespace {

// The product of bf16 copies, whose offsets in the scratch follow the product's own needs.
Matmul OfCopies(Matmul k, DeviceKind device) {
  k.a = Tensor::Dense(DType::kBf16, k.a.rows, k.a.cols);
  k.b = Tensor::Dense(DType::kBf16, k.b.rows, k.b.cols);
  k.a_amax = k.b_amax = {};
  k.a.offset = RoundUp(k.ScratchBytes(device), 256);
  k.b.offset = RoundUp(k.a.end(), 256);
  return k;
}

}  // namespace

int64_t Matmul::ScratchBytes(DeviceKind device) const {
  if (IsEmulated(device)) return OfCopies(*this, device).b.end();
  return device == DeviceKind::kCuda ? kCudaWorkspace : WidenedBytes();
}

void Matmul::Emulate(Stream& stream) const {
  Matmul wide = OfCopies(*this, stream.device().kind());
  wide.a.base = wide.b.base = stream.Scratch(wide.b.end());
  Launch(stream, Widen{a, a_amax, wide.a});
  Launch(stream, Widen{b, b_amax, wide.b});
  Launch(stream, wide);
}

}  // namespace lockstep::kernels
