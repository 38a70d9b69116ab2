#include "kernels/rope.h"

#include <array>
#include <cmath>

#include "kernels/cpu/loops.h"
#include "kernels/elementwise.h"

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

template <class T, bool kInterleaved>
void TurnRow(const Rope& k, int64_t row) {
  const int pairs = k.pairs();
  const auto position = static_cast<float>(*k.positions.row<int>(row));
  const float amplitude = k.amplitude();
  std::array<float, kMaxHeadDim / 2> sin;
  std::array<float, kMaxHeadDim / 2> cos;
#pragma omp simd
  for (int i = 0; i < pairs; ++i) {
    SinCos(position * k.frequencies[i], sin[i], cos[i]);
    sin[i] *= amplitude;
    cos[i] *= amplitude;
  }

  for (int64_t run = k.first; run < k.y.cols; run += k.head_dim) {
    const T* in = k.x.row<T>(row) + run;
    T* out = k.y.row<T>(row) + run;
#pragma omp simd
    for (int i = 0; i < pairs; ++i) {
      const int low = kInterleaved ? 2 * i : i;
      const int high = low + (kInterleaved ? 1 : pairs);
      const float a = in[low];
      const float b = in[high];
      out[low] = a * cos[i] - b * sin[i];
      out[high] = b * cos[i] + a * sin[i];
    }
  }
}

}  // namespace

void Rope::OnCpu(Stream& stream) const {
  if (CopiesTheRest()) Copy{x, y}.OnCpu(stream);
  ParallelRows(y, [&]<class T>(int64_t row) {
    interleaved ? TurnRow<T, true>(*this, row) : TurnRow<T, false>(*this, row);
  });
}

}  // namespace lockstep::kernels
