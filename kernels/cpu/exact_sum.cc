#include "kernels/exact_sum.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {
namespace {

constexpr int64_t kSumsOfASpan = 8192;

}  // namespace

void AddTerm::OnCpu(Stream& /*stream*/) const {
  ParallelSpans(x.size(), kSumsOfASpan, [&](int64_t begin, int64_t end) {
    const AddTerm k = *this;  // a copy that no store can alias stays in registers
    const auto* in = x.data<float>();
    auto* out = sums.data<double>();
    if (!accumulate) std::fill(out + begin, out + end, 0.0);
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) out[i] += k.Term(in[i]);
  });
}

void AddSums::OnCpu(Stream& /*stream*/) const {
  ParallelSpans(to.size(), kSumsOfASpan, [&](int64_t begin, int64_t end) {
    const auto* in = from.data<double>();
    auto* out = to.data<double>();
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) out[i] += in[i];
  });
}

void NarrowSums::OnCpu(Stream& stream) const {
  InWaves(stream, [](const double* from, float* to, int64_t count) {
    ParallelSpans(count, kSumsOfASpan, [&](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) to[i] = Narrow(from[i]);
    });
  });
}

void AddSquaresToDigits::OnCpu(Stream& /*stream*/) const {
  ParallelSpans(x.size(), kSpan, [&](int64_t begin, int64_t end) {
    const auto* in = x.data<float>();
    double high = 0;
    double middle = 0;
    double low = 0;
#pragma omp simd reduction(+ : high, middle, low)
    for (int64_t i = begin; i < end; ++i) AddSquare(in[i], high, middle, low);
#pragma omp critical
    for (const double part : {high, middle, low}) digits.data<Digits>()->Add(part);
  });
}

}  // namespace lockstep::kernels
