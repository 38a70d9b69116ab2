#include "kernels/fp8.h"

#include <array>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {
namespace {

template <class From, class To>
void CastRows(const Cast& k) {
  constexpr int64_t kBand = 64;  // rows, which fill a cache line of the transpose
  const float factor = k.Factor(To::kMax);
  ParallelSpans(k.x.rows, kBand, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const From* in = k.x.row<From>(row);
      for (int64_t col = 0; col < k.x.cols; ++col) {
        const uint8_t bits = To::Round(in[col] * factor);
        if (k.y) k.y.row<uint8_t>(row)[col] = bits;
        if (k.transposed) k.transposed.row<uint8_t>(col)[row] = bits;
      }
    }
  });
}

}  // namespace

void ComputeAmax::OnCpu(Stream& /*stream*/) const {
  float size = 0;
  WithFloatType(x.dtype, [&]<class T>() {
#pragma omp parallel for reduction(max : size)
    for (int64_t row = 0; row < x.rows; ++row) {
      for (int64_t col = 0; col < x.cols; ++col) size = std::max(size, fabsf(x.row<T>(row)[col]));
    }
  });
  *amax.data<uint32_t>() = AmaxBits(size);
}

void Cast::OnCpu(Stream& /*stream*/) const {
  WithFp8Type(type(), [&]<class To>() {
    if (IsFp8(x.dtype)) return CastRows<To, To>(*this);
    WithFloatType(x.dtype, [&]<class From>() { CastRows<From, To>(*this); });
  });
}

void Widen::OnCpu(Stream& /*stream*/) const {
  std::array<Bf16, 256> values{};
  WithFp8Type(x.dtype, [&]<class T>() {
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = BitCast<T>(static_cast<uint8_t>(bits)) * (*amax.data<float>() / T::kMax);
    }
  });
  ParallelFor(x.rows, [&](int64_t row) {
    for (int64_t col = 0; col < x.cols; ++col)
      y.row<Bf16>(row)[col] = values[x.row<uint8_t>(row)[col]];
  });
}

}  // namespace lockstep::kernels
