#include "kernels/norm.h"

#include <cmath>

#include "kernels/cpu/long_sum.h"
#include "kernels/cpu/loops.h"
#include "kernels/fp8.h"
#include "kernels/reduce.h"

namespace lockstep::kernels {
namespace {

// Run `index` of a tensor whose rows are cut into runs of `width`.
template <class T>
T* Run(const Tensor& tensor, int64_t index, int64_t width) {
  const int64_t runs = tensor.cols / width;
  return tensor.row<T>(index / runs) + index % runs * width;
}

template <class T>
void NormaliseRun(const NormForward& k, int64_t run) {
  const int64_t n = k.weight.size();
  const T* x = Run<T>(k.x, run, n);
  if (k.residual) {
    const T* residual = Run<T>(k.residual, run, n);
    T* sum = Run<T>(k.sum, run, n);
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) sum[i] = x[i] + residual[i];
    x = sum;
  }

  const float mean =
      k.bias ? LongSum(n, [&](int64_t i) { return float{x[i]}; }) / static_cast<float>(n) : 0;
  const float squares = LongSum(n, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
  const float scale = 1 / std::sqrt(squares / static_cast<float>(n) + k.eps);
  k.statistics.row<float>(run)[0] = mean;
  k.statistics.row<float>(run)[1] = scale;

  const T* weight = k.weight.data<T>();
  const T* bias = k.bias.data<T>();
  T* y = Run<T>(k.y, run, n);
  if (k.bias) {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * scale * (weight[i] + k.offset) + bias[i];
  } else {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] * scale * (weight[i] + k.offset);
  }
}

template <class T>
void DifferentiateRun(const NormBackward& k, int64_t run, float* dweight, float* dbias) {
  const int64_t n = k.weight.size();
  const T* x = Run<T>(k.x, run, n);
  const T* dy = Run<T>(k.dy, run, n);
  const T* weight = k.weight.data<T>();
  const float mean = k.statistics.row<float>(run)[0];
  const float scale = k.statistics.row<float>(run)[1];

  float along_ones = 0;
  float along_x = 0;
#pragma omp simd reduction(+ : along_ones, along_x)
  for (int64_t i = 0; i < n; ++i) {
    const float normal = (x[i] - mean) * scale;
    const float gradient = dy[i];
    along_ones += gradient * (weight[i] + k.offset);
    along_x += gradient * (weight[i] + k.offset) * normal;
    dweight[i] += gradient * normal;
    dbias[i] += gradient;
  }
  along_ones = k.dbias ? along_ones / static_cast<float>(n) : 0;
  along_x *= scale / static_cast<float>(n);

  T* dx = Run<T>(k.dx, run, n);
#pragma omp simd
  for (int64_t i = 0; i < n; ++i)
    dx[i] = scale * (dy[i] * (weight[i] + k.offset) - along_ones - (x[i] - mean) * along_x);
  if (k.residual) {
    const T* residual = Run<T>(k.residual, run, n);
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) dx[i] = dx[i] + residual[i];
  }
}

}  // namespace

void NormForward::OnCpu(Stream& stream) const {
  WithFloatType(y.dtype, [&]<class T>() {
    ParallelFor(statistics.rows, [&](int64_t run) { NormaliseRun<T>(*this, run); });
  });
  if (amax) ComputeAmax{y, amax}.OnCpu(stream);
}

void NormBackward::OnCpu(Stream& stream) const {
  const int64_t n = weight.size();
  const int64_t span = CeilDiv(statistics.rows, kCpuParts);
  const Tensor parts = Tensor::Dense(DType::kF32, CeilDiv(statistics.rows, span), 2 * n,
                                     stream.Scratch(ScratchBytes(stream.target())));
  WithFloatType(x.dtype, [&]<class T>() {
    ParallelSpans(statistics.rows, span, [&](int64_t begin, int64_t end) {
      auto* part = parts.row<float>(begin / span);
      std::fill_n(part, 2 * n, 0.F);
      for (int64_t run = begin; run < end; ++run) DifferentiateRun<T>(*this, run, part, part + n);
    });
  });
  ColumnSum{.x = parts.Cols(0, n), .sums = dweight}.OnCpu(stream);
  if (dbias) ColumnSum{.x = parts.Cols(n, n), .sums = dbias}.OnCpu(stream);
  if (sums) ColumnSum{dx, sums}.OnCpu(stream);
  if (amax) ComputeAmax{dx, amax}.OnCpu(stream);
}

}  // namespace lockstep::kernels
