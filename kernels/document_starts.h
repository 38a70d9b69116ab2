#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// Where documents start among a kernel's rows, which are `length` positions of each sequence from
// `first` on.
struct DocumentStarts {
  // `at` counts from `first`. Positions before the sequence count as starts.
  LS_PORTABLE bool At(int64_t sequence, int64_t at) const {
    const int64_t position = first + at;
    if (!ends) return position <= 0;
    return (ends.row<int>(sequence)[position > 0 ? position - 1 : 0] <= position) | (position <= 0);
  }

  In ends;  // as StepIo::ends gives them
  int64_t first = 0;
  int64_t length = 0;

  LS_SCALARS(first, length)
};

}  // namespace lockstep::kernels
