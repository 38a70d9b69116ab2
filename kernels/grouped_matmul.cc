#include "kernels/grouped_matmul.h"

#include <vector>

namespace lockstep::kernels {

Matmul GroupedMatmul::Product(int64_t group, int64_t first_row, int64_t rows) const {
  if (form == kWeightGradient) {
    return {.a = a.Rows(first_row, rows),
            .b = b.Rows(first_row, rows),
            .c = c.Part(group, groups()),
            .transpose_a = true,
            .accumulate = accumulate};
  }
  return {.a = a.Rows(first_row, rows),
          .b = b.Part(group, groups()),
          .c = c.Rows(first_row, rows),
          .transpose_b = form == kForward};
}

void GroupedMatmul::OneByOne(Stream& stream) const {
  std::vector<int> start(starts.rows);
  stream.Download(start.data(), starts.data(), starts.bytes());
  for (int64_t group = 0; group < groups(); ++group) {
    const int64_t begin = Clamped(start[group]);
    const int64_t rows = Clamped(start[group + 1]) - begin;
    if (rows > 0) {
      Launch(stream, Product(group, begin, rows));
    } else if (form == kWeightGradient && !accumulate) {
      stream.Zero(c.Part(group, groups()).data(), c.bytes() / groups());
    }
  }
}

}  // namespace lockstep::kernels
