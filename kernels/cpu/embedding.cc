#include "kernels/embedding.h"

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void EmbeddingForward::OnCpu(Stream& /*stream*/) const {
  ParallelRows(y, [&]<class T>(int64_t row) {
    const int64_t id = *ids.row<int>(row) - first_id;
    if (id >= 0 && id < table.rows) {
      std::copy_n(table.row<T>(id), y.cols, y.row<T>(row));
    } else {
      std::fill_n(y.row<T>(row), y.cols, T(0));
    }
  });
}

// Each thread owns some columns, so no two ever add to one element.
void EmbeddingBackward::OnCpu(Stream& /*stream*/) const {
  WithFloatType(dy.dtype, [&]<class T>() {
    ParallelSpans(dy.cols, 64, [&](int64_t begin, int64_t end) {
      for (int64_t row = 0; row < dy.rows; ++row) {
        const int64_t id = *ids.row<int>(row) - first_id;
        if (id < 0 || id >= dtable.rows) continue;
        const T* in = dy.row<T>(row);
        auto* out = dtable.row<float>(id);
#pragma omp simd
        for (int64_t i = begin; i < end; ++i) out[i] += in[i];
      }
    });
  });
}

}  // namespace lockstep::kernels
