#include "kernels/rope.h"

#include <array>
#include <cmath>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {
namespace {

// Sine and cosine in a form that vectorises: the angle is reduced in f64 to half a turn either
// way, where a series for its half converges quickly.
void SinCos(float angle, float& sine, float& cosine) {
  constexpr double kRounder = 0x1.8p52;
  const double turns = angle * (0.5 / M_PI);
  const double x = (turns - (turns + kRounder - kRounder)) * M_PI;
  double s = 1;
  double c = 1;
#pragma GCC unroll 7
  for (int n = 14; n > 0; n -= 2) {
    s = 1 - s * x * x * (1.0 / (n * (n + 1)));
    c = 1 - c * x * x * (1.0 / (n * (n - 1)));
  }
  s *= x;
  sine = static_cast<float>(2 * s * c);
  cosine = static_cast<float>(c * c - s * s);
}

}  // namespace

void Rope::OnCpu(Stream& /*stream*/) const {
  const int half = head_dim / 2;
  WithFloatType(y.dtype, [&]<class T>() {
    ParallelFor(y.rows, [&](int64_t row) {
      const auto position = static_cast<float>(*positions.row<int>(row));
      std::array<float, kMaxHeadDim / 2> sin;
      std::array<float, kMaxHeadDim / 2> cos;
#pragma omp simd
      for (int i = 0; i < half; ++i) SinCos(position * frequencies[i], sin[i], cos[i]);

      for (int64_t head = 0; head < y.cols; head += head_dim) {
        const T* in = x.row<T>(row) + head;
        T* out = y.row<T>(row) + head;
#pragma omp simd
        for (int i = 0; i < half; ++i) {
          const float a = in[i];
          const float b = in[i + half];
          out[i] = a * cos[i] - b * sin[i];
          out[i + half] = b * cos[i] + a * sin[i];
        }
      }
    });
  });
}

}  // namespace lockstep::kernels
