#include "kernels/ordered_sum.h"

#include <array>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void OrderedSum::OnCpu(Stream& /*stream*/) const {
  constexpr int64_t kSpan = 1024;
  WithFloatType(y.dtype, [&]<class T>() {
    ParallelSpans(y.cols, kSpan, [&](int64_t begin, int64_t end) {
      std::array<float, kSpan> sums{};
      for (int64_t row = 0; row < parts.rows; ++row) {
        const T* in = parts.row<T>(row) + begin;
#pragma omp simd
        for (int64_t i = 0; i < end - begin; ++i) sums[i] += in[i];
      }
      std::copy_n(sums.data(), end - begin, y.data<T>() + begin);
    });
  });
}

}  // namespace lockstep::kernels
