#pragma once

#include "core/status.h"
#include "kernels/kernel.h"

// Factorisations of one dense, square matrix, by LAPACK or cuSOLVER. They are parts of the
// kernels in kernels/refresh.h.
namespace lockstep::kernels {

// Replaces a symmetric f64 matrix with its eigenvectors, one in each row, by rising eigenvalue.
// Returns false, and leaves nothing of use, if the iteration does not converge.
bool Eigendecompose(Stream& stream, const Tensor& matrix, const Tensor& values);

// Makes the rows of an f32 matrix orthonormal, from the first on, by Householder QR.
void OrthonormalizeByQr(Stream& stream, const Tensor& matrix);

// Room for either's workspace. A library that wants more gets the stream's own.
inline int64_t FactorizationBytes(int64_t side) { return 34 * side * side + (int64_t{4} << 20); }

// cuSOLVER is large and few runs need it, so it is loaded only by this call or its first use.
Status LoadCusolver();

namespace lapack {
bool Eigendecompose(Stream& stream, const Tensor& matrix, const Tensor& values);
void OrthonormalizeByQr(Stream& stream, const Tensor& matrix);
}  // namespace lapack

namespace cusolver {
bool Eigendecompose(Stream& stream, const Tensor& matrix, const Tensor& values);
void OrthonormalizeByQr(Stream& stream, const Tensor& matrix);
}  // namespace cusolver

}  // namespace lockstep::kernels
