#include "kernels/factorize.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

// LAPACK's Fortran interface, for which not every distribution has a header. A string's length
// follows all other arguments.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void dsyevd_(const char* job, const char* triangle, const int* n, double* a, const int* stride,
             double* values, double* work, const int* work_size, int* integers,
             const int* integers_size, int* info, size_t job_length, size_t triangle_length);
void sgeqrf_(const int* m, const int* n, float* a, const int* stride, float* scales, float* work,
             const int* work_size, int* info);
void sorgqr_(const int* m, const int* n, const int* k, float* a, const int* stride,
             const float* scales, float* work, const int* work_size, int* info);
}
// NOLINTEND(readability-identifier-naming)

// LAPACK is column-major, so its columns are our rows.
namespace lockstep::kernels::lapack {

bool Eigendecompose(Stream& stream, const Tensor& matrix, const Tensor& values) {
  // LAPACK would end the process over a NaN.
  const std::span<const double> elements(matrix.data<double>(), matrix.size());
  if (!std::ranges::all_of(elements, [](double x) { return std::isfinite(x); })) return false;

  const auto n = static_cast<int>(matrix.rows);
  const int work_size = 2 * n * n + 64 * n + 1;
  const int integers_size = 5 * n + 3;
  std::vector<int> integers(integers_size);
  auto* work = reinterpret_cast<double*>(stream.Scratch(work_size * SizeOf(DType::kF64)));
  int info = 0;
  dsyevd_("V", "L", &n, matrix.data<double>(), &n, values.data<double>(), work, &work_size,
          integers.data(), &integers_size, &info, 1, 1);
  return info == 0;
}

void OrthonormalizeByQr(Stream& stream, const Tensor& matrix) {
  const auto n = static_cast<int>(matrix.rows);
  const int work_size = 64 * n;
  auto* scales = reinterpret_cast<float*>(stream.Scratch((n + work_size) * SizeOf(DType::kF32)));
  int info = 0;
  sgeqrf_(&n, &n, matrix.data<float>(), &n, scales, scales + n, &work_size, &info);
  LS_CHECK(info == 0);
  sorgqr_(&n, &n, &n, matrix.data<float>(), &n, scales, scales + n, &work_size, &info);
  LS_CHECK(info == 0);
}

}  // namespace lockstep::kernels::lapack
