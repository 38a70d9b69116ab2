#include "kernels/random.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct DropPack : Dropout {
  __device__ void operator()(int64_t row, int64_t col) const {
    const int sample = *samples.row<int>(row);
    const int position = *positions.row<int>(row);
    auto values = Pack<T, N>::Load(x, row, col);
    if constexpr (N == 1) {
      values[0] *= mask.Factor(sample, position, 0, col);
    } else {
#pragma unroll
      for (int i = 0; i < N; i += 4) {
        const RandomWords random = mask.Draw(sample, position, 0, (col + i) / 4);
        for (int j = 0; j < 4; ++j) values[i + j] *= mask.Factor(random.word[j]);
      }
    }
    values.Store(y, row, col);
  }
};

}  // namespace

void Dropout::OnCuda(Stream& stream) const {
  LaunchPacks<DropPack>(stream, *this, y, AllWide({x, y}));
}

}  // namespace lockstep::kernels
