#include "kernels/nf4.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void QuantizeNf4::OnCpu(Stream& /*stream*/) const {
  ParallelFor(x.rows, [&](int64_t row) {
    for (int64_t block = 0; block * nf4::kBlock < x.cols; ++block) QuantizeBlock(row, block);
  });
}

void DequantizeNf4::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const uint32_t* in = words.row<uint32_t>(row);
    T* out = y.row<T>(row);
    for (int i = 0; i < y.cols; ++i) {
      out[i] =
          levels.of[nf4::CodesAt(in, skipped + i) % nf4::kCodes] * nf4::AbsmaxAt(in, skipped + i);
    }
  });
}

}  // namespace lockstep::kernels
