#include "kernels/reduce.h"

#include <numeric>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void ColumnSum::OnCpu(Stream& /*stream*/) const {
  WithFloatType(x.dtype, [&]<class T>() {
    ParallelSpans(x.cols, 128, [&](int64_t begin, int64_t end) {
      auto* out = sums.data<float>();
      for (int64_t row = 0; row < x.rows; ++row) {
        const T* in = x.row<T>(row);
#pragma omp simd
        for (int64_t i = begin; i < end; ++i) out[i] += in[i];
      }
    });
  });
}

void Sum::OnCpu(Stream& stream) const {
  auto* parts = reinterpret_cast<double*>(stream.Scratch(ScratchBytes(stream.target())));
  const int64_t span = std::max<int64_t>(CeilDiv(x.size(), kParts), 4096);
  ParallelSpans(x.size(), span, [&](int64_t begin, int64_t end) {
    const float* in = x.data<float>();
    const bool squared = squares;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = begin; i < end; ++i) sum += double{in[i]} * (squared ? in[i] : 1);
    parts[begin / span] = sum;
  });
  *total.data<double>() += std::accumulate(parts, parts + CeilDiv(x.size(), span), 0.0);
}

}  // namespace lockstep::kernels
