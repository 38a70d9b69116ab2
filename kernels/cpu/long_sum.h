#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep::kernels {

// The sum of term(i) over [0, count). It goes by runs, so that it is accurate at any length,
// however few lanes the compiler gives it.
template <class Term>
float LongSum(int64_t count, const Term& term) {
  constexpr int64_t kRun = 1024;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t end = std::min(first + kRun, count);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = first; i < end; ++i) sum += term(i);
    total += sum;
  }
  return static_cast<float>(total);
}

}  // namespace lockstep::kernels
