#include "kernels/nf4.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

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
