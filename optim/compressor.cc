#include "optim/compressor.h"

#include <algorithm>

#include "kernels/elementwise.h"

namespace lockstep {

PackedMessage::PackedMessage(std::span<const Tensor> parts, MatrixEmitter& e) {
  int64_t size = 0;
  for (const Tensor& part : parts) size += part.size();
  whole_ = e.New(std::max<int64_t>(size, 1), 1);
  if (size == 0) e.Emit(kernels::Zero{whole_});
  for (int64_t at = 0; const Tensor& part : parts) {
    parts_.push_back(whole_.Rows(at, part.size()).Reshaped(part.rows, part.cols));
    at += part.size();
  }
}

Tensor PackedMessage::InGathered(size_t part, const Tensor& gathered) const {
  return gathered.Cols(parts_[part].offset / SizeOf(DType::kF32), parts_[part].size());
}

}  // namespace lockstep
