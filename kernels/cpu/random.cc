#include "kernels/random.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void Dropout::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const int sample = *samples.row<int>(row);
    const int position = *positions.row<int>(row);
    RandomWords random{};
    for (int64_t i = 0; i < y.cols; ++i) {
      if (i % 4 == 0) random = mask.Draw(sample, position, 0, i / 4);
      y.row<T>(row)[i] = x.row<T>(row)[i] * mask.Factor(random.word[i % 4]);
    }
  });
}

}  // namespace lockstep::kernels
