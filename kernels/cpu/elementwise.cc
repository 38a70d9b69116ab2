#include "kernels/elementwise.h"

#include <cmath>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void Add::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const T* left = a.row<T>(row);
    const T* right = b.row<T>(row);
    T* out = y.row<T>(row);
#pragma omp simd
    for (int64_t i = 0; i < y.cols; ++i) out[i] = left[i] + right[i];
  });
}

void ScaleRows::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const T* in = x.row<T>(row);
    const float factor = *factors.row<float>(row);
    T* out = y.row<T>(row);
#pragma omp simd
    for (int64_t i = 0; i < y.cols; ++i) out[i] = in[i] * factor;
  });
}

void Scale::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const T* in = x.row<T>(row);
    T* out = y.row<T>(row);
#pragma omp simd
    for (int64_t i = 0; i < y.cols; ++i) out[i] = in[i] * factor;
  });
}

void SoftCap::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const T* in = x.row<T>(row);
    T* out = y.row<T>(row);
    for (int64_t i = 0; i < y.cols; ++i) {
      const float t = std::tanh(in[i] / cap);
      out[i] = backward ? out[i] * (1 - t * t) : cap * t;
    }
  });
}

void Copy::OnCpu(Stream& /*stream*/) const {
  const auto copy = [&]<class From, class To>(const From* in, To* out, int64_t count) {
    if (accumulate) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = out[i] + in[i];
    } else {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(in[i]);
    }
  };
  WithFloatType(from.dtype, [&]<class From>() {
    WithFloatType(to.dtype, [&]<class To>() {
      if (from.dense() && to.dense()) {
        ParallelSpans(to.size(), 4096, [&](int64_t begin, int64_t end) {
          copy(from.data<From>() + begin, to.data<To>() + begin, end - begin);
        });
      } else {
        ParallelFor(to.rows,
                    [&](int64_t row) { copy(from.row<From>(row), to.row<To>(row), to.cols); });
      }
    });
  });
}

}  // namespace lockstep::kernels
