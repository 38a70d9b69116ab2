#pragma once

#include <cstddef>
#include <cstdint>

#include "core/check.h"
#include "core/dtype.h"

namespace lockstep {

// A view of a matrix whose rows are `stride` elements apart. Activations are [tokens, features],
// weights [out, in], vectors [n, 1]. The default view is absent, and tests false.
//
// While a Program is compiled, a view names a `buffer`; the executor fills in `base`.
struct Tensor {
  DType dtype = DType::kF32;
  int buffer = -1;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;
  int64_t offset = 0;  // bytes from the start of the buffer
  std::byte* base = nullptr;

  static Tensor Dense(DType dtype, int64_t rows, int64_t cols, void* data = nullptr) {
    return {dtype, -1, rows, cols, cols, 0, static_cast<std::byte*>(data)};
  }

  LS_PORTABLE explicit operator bool() const { return rows > 0; }
  bool operator==(const Tensor&) const = default;

  LS_PORTABLE int64_t size() const { return rows * cols; }
  int64_t bytes() const { return size() * SizeOf(dtype); }
  bool dense() const { return stride == cols || rows <= 1; }
  // One past the last byte, from the start of the buffer.
  int64_t end() const { return offset + ((rows - 1) * stride + cols) * SizeOf(dtype); }

  template <class T = std::byte>
  LS_PORTABLE T* data() const {
    return reinterpret_cast<T*>(base + offset);
  }
  template <class T>
  LS_PORTABLE T* row(int64_t index) const {
    return data<T>() + index * stride;
  }

  Tensor Rows(int64_t first, int64_t count) const {
    LS_CHECK(first >= 0 && count >= 0 && first + count <= rows);
    return {dtype, buffer, count, cols, stride, offset + first * stride * SizeOf(dtype), base};
  }
  Tensor Cols(int64_t first, int64_t count) const {
    LS_CHECK(first >= 0 && count >= 0 && first + count <= cols);
    return {dtype, buffer, rows, count, stride, offset + first * SizeOf(dtype), base};
  }
  // Part `index` of `parts` equal runs of rows.
  Tensor Part(int64_t index, int64_t parts) const {
    LS_CHECK(rows % parts == 0);
    return Rows(index * (rows / parts), rows / parts);
  }
  Tensor Reshaped(int64_t new_rows, int64_t new_cols) const {
    LS_CHECK(dense() && new_rows * new_cols == size());
    return {dtype, buffer, new_rows, new_cols, new_cols, offset, base};
  }
  // This view and the one to its right as one. Absent if `right` lies anywhere else.
  Tensor JoinedWith(const Tensor& right) const {
    Tensor both = *this;
    both.cols += right.cols;
    return both.Cols(cols, right.cols) == right ? both : Tensor{};
  }
  // The same for a view below this one, which may be absent.
  Tensor StackedOn(const Tensor& below) const {
    if (!*this) return below;
    Tensor both = *this;
    both.rows += below.rows;
    return both.Rows(rows, below.rows) == below ? both : Tensor{};
  }
  Tensor Flat() const { return Reshaped(size(), 1); }

  // Whether the spans of memory under the two views meet.
  bool Overlaps(const Tensor& other) const {
    return buffer == other.buffer && offset < other.end() && other.offset < end();
  }
};

}  // namespace lockstep
