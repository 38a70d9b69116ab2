#pragma once

#include "core/tensor.h"

namespace lockstep::kernels {

// c = alpha · a · b + beta · c in f32, with 'T' for an operand that is transposed and 'N' for one
// that is not. Inside a parallel loop it runs on the calling thread.
void Sgemm(float alpha, const Tensor& a, char a_form, const Tensor& b, char b_form, float beta,
           const Tensor& c);

}  // namespace lockstep::kernels
