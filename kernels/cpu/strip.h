#pragma once

#include "kernels/cpu/loops.h"
#include "kernels/strip.h"

namespace lockstep::kernels {

// The strip of kernels/strip.h that is a whole head.
template <class T, int kWidest>
class WholeHead {
 public:
  using Type = T;
  static constexpr int kMost = kWidest;

  WholeHead(const StripGrid& grid, int64_t head)
      : col_(head * grid.width), size_(static_cast<int>(std::min(grid.width, grid.cols - col_))) {}

  int size() const { return size_; }
  int64_t col() const { return col_; }
  static bool Has(int /*i*/) { return true; }
  static float Sum(float value) { return value; }

  template <class Element>
  void Load(const Element* row, float* to) const {
    for (int i = 0; i < size_; ++i) to[i] = row[col_ + i];
  }
  template <class Element>
  void Store(const float* from, Element* row) const {
    for (int i = 0; i < size_; ++i) row[col_ + i] = from[i];
  }

 private:
  int64_t col_;
  int size_;
};

template <int kWidest = StripGrid::kAnyWidth, class K>
void RunStrips(const K& kernel) {
  const StripGrid grid = kernel.grid();
  LS_CHECK(grid.width <= kWidest);
  WithFloatType(grid.dtype, [&]<class T>() {
    ParallelFor(grid.runs * grid.heads(), [&](int64_t task) {
      kernel.Task(task / grid.heads(), WholeHead<T, kWidest>(grid, task % grid.heads()));
    });
  });
}

}  // namespace lockstep::kernels
