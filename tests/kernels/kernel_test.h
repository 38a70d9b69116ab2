#pragma once

#include <functional>
#include <random>
#include <tuple>
#include <vector>

#include "kernels/kernel.h"
#include "tests/support/ranks.h"

namespace lockstep::test {

// A tensor on the device, and in float64 the values that it was given.
struct Array : Tensor {
  double operator()(int64_t row, int64_t col = 0) const { return values[row * cols + col]; }

  std::vector<double> values;
  Memory memory;
};

using Elements = std::function<double(int64_t row, int64_t col)>;

// Runs on each device in each precision.
class KernelTest : public testing::TestWithParam<std::tuple<DeviceKind, DType>> {
 protected:
  void SetUp() override;
  static DType dtype() { return std::get<1>(GetParam()); }

  // Calls `body` several times. Half of the rounds have odd sizes and strides, and the others have
  // multiples of 8, which take the kernels' wide paths.
  void ForRounds(const std::function<void()>& body, int rounds = 12);
  int64_t Between(int64_t low, int64_t high);
  int64_t Width(int64_t most) { return wide_ ? 8 * Between(1, most / 8) : Between(1, most) | 1; }
  // A Width, but with multiples of 16, which FP8 needs.
  int64_t Side(int64_t most) { return wide_ ? 2 * Width(most / 2) : Width(most); }
  bool wide() const { return wide_; }

  // Rows are padded with NaN, which no kernel may read or change. Vectors are dense.
  Array Filled(DType dtype, int64_t rows, int64_t cols, const Elements& value, bool dense = false);
  Array Random(DType dtype, int64_t rows, int64_t cols, double scale = 1);
  Array Random(int64_t rows, int64_t cols) { return Random(dtype(), rows, cols); }
  Array Blank(DType dtype, int64_t rows, int64_t cols, bool dense = false);
  Array Blank(int64_t rows, int64_t cols) { return Blank(dtype(), rows, cols); }
  Array Integers(int64_t rows, int64_t low, int64_t high);
  Array Scalar(DType dtype, double value);

  Stream& stream() { return *stream_; }
  template <class K>
  void Run(const K& kernel) {
    kernels::Launch(*stream_, kernel);
  }
  // The array with the values that it now has on the device.
  Array Read(Array array);
  // Each element must be within `slack` roundings of its type, at the larger of its own size and
  // the typical one.
  void ExpectNear(const Array& got, const Elements& expected, double slack = 1);
  // `sums` must have gained those of x. A kernel may add x up before it rounds it.
  void ExpectColumnSums(const Array& sums, const Array& x);

 private:
  std::unique_ptr<Device> device_;
  std::shared_ptr<Stream> stream_;
  std::mt19937_64 random_{20240520};
  bool wide_ = false;
};

std::string KernelTestName(const testing::TestParamInfo<KernelTest::ParamType>& info);

}  // namespace lockstep::test

#define LS_INSTANTIATE_KERNEL_SUITE(Suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                               \
                           testing::Combine(testing::Values(DeviceKind::kCpu, DeviceKind::kCuda), \
                                            testing::Values(DType::kF32, DType::kBf16)),          \
                           KernelTestName)

// NOLINTBEGIN(bugprone-macro-parentheses): `Suite` is declared
#define LS_KERNEL_SUITE(Suite) \
  using Suite = KernelTest;    \
  LS_INSTANTIATE_KERNEL_SUITE(Suite)
// NOLINTEND(bugprone-macro-parentheses)
