#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/alignment.h"
#include "kernels/kernel.h"
#include "kernels/team.h"

// Some kernels walk down a run of rows with a few columns in hand, and are written once for both
// devices, as Task(run, strip). A strip is the columns of one head that a thread holds: all of them
// on the CPU, and a pack on CUDA, where neighbouring threads hold the rest. It offers:
//
//   Type, kMost      the activations' element, and the length of an array that holds a row's values
//   size(), col()    the values to work on, which past the head's end are zeros; the first's column
//   Has(i)           whether value i is in the head
//   Load(row, to), Store(from, row)   through a pointer to the row's first column
//   Sum(value)       over the head. All tasks must call it equally often
namespace lockstep::kernels {

struct StripGrid {
  // The head of a kernel that sums over none.
  static constexpr int64_t kAnyWidth = 256;

  static StripGrid Over(std::initializer_list<Tensor> tensors, int64_t runs, int64_t width = 0) {
    const Tensor& first = *tensors.begin();
    return {runs, first.cols, width > 0 ? width : std::min(first.cols, kAnyWidth), first.dtype,
            AllWide(tensors) && width % kWide == 0};
  }
  LS_PORTABLE int64_t heads() const { return CeilDiv(cols, width); }

  int64_t runs;
  int64_t cols;
  int64_t width;  // of a head
  DType dtype;
  bool wide;  // whether heads consist of aligned packs
};

// Calls body(i) for the strip's values.
template <class Strip, class Body>
LS_TASK void ForValues(const Strip& strip, const Body& body) {
  for (int i = 0; i < strip.size(); ++i) body(i);
}

LS_PORTABLE float ReciprocalRoot(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1 / std::sqrt(x);
#endif
}

// A row that may be loaded in place of one past the end.
LS_PORTABLE int64_t RowOrLast(const Tensor& t, int64_t row) {
  return row < t.rows ? row : t.rows - 1;
}

}  // namespace lockstep::kernels

// Asks CUDA's compiler to unroll the next loop, so that the arrays which it indexes stay in
// registers.
#ifdef __CUDA_ARCH__
#define LS_UNROLL _Pragma("unroll")
#else
#define LS_UNROLL
#endif
