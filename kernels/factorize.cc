#include "kernels/factorize.h"

namespace lockstep::kernels {

bool Eigendecompose(Stream& stream, const Tensor& matrix, const Tensor& values) {
  if constexpr (kWithCuda) {
    if (stream.target().cuda()) return cusolver::Eigendecompose(stream, matrix, values);
  }
  return lapack::Eigendecompose(stream, matrix, values);
}

void OrthonormalizeByQr(Stream& stream, const Tensor& matrix) {
  if constexpr (kWithCuda) {
    if (stream.target().cuda()) return cusolver::OrthonormalizeByQr(stream, matrix);
  }
  lapack::OrthonormalizeByQr(stream, matrix);
}

#if !LOCKSTEP_WITH_CUDA
Status LoadCusolver() { return OkStatus(); }
#endif

}  // namespace lockstep::kernels
