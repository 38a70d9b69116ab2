#include "kernels/cuda/cudnn_attention.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace lockstep::kernels {
namespace {

// It is finite, because all of a row's first tile may be hidden, and small enough that a softmax
// subtracts it from itself almost exactly.
constexpr float kHidden = -32768;

struct FillBias {
  __device__ void operator()(int64_t row, int64_t col) const {
    const int* own = ends.row<int>(row / ends.cols);
    const int64_t query = first_query + row % ends.cols;
    Pack<Bf16, kWide> values;
    for (int i = 0; i < kWide; ++i)
      values[i] = col + i < ends.cols && query < own[col + i] ? 0 : kHidden;
    values.Store(bias.row<Bf16>(row) + col);
  }

  Tensor ends;
  Tensor bias;
  int first_query;
};

}  // namespace

void FillDocumentBias(Stream& stream, const Tensor& ends, int first_query, const Tensor& bias) {
  ForEachPack<kWide>(stream, bias, FillBias{ends, bias, first_query});
}

}  // namespace lockstep::kernels
