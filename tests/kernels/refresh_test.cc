#include "kernels/refresh.h"

#include <cmath>
#include <numbers>

#include "core/random.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

// Gradients of a known SVD: the singular vectors are cosines, and only the first kRank singular
// values are not zero. Those fall to 0.3% of the largest, where a Gram matrix in f32 is 1% off.
class Refreshes : public KernelTest {
 protected:
  static constexpr int64_t kRank = 6;

  static double Cosine(int64_t k, int64_t i, int64_t size) {
    const auto n = static_cast<double>(size);
    return std::sqrt(2 / n) * std::cos(std::numbers::pi / n * static_cast<double>(k + 1) *
                                       (static_cast<double>(i) + 0.5));
  }

  Array Gradient(int64_t rows, int64_t cols) {
    return Filled(
        DType::kF32, rows, cols,
        [&](int64_t i, int64_t j) {
          double sum = 0;
          for (int64_t k = 0; k < kRank; ++k)
            sum += std::pow(10, -0.5 * static_cast<double>(k)) * Cosine(k, i, rows) *
                   Cosine(k, j, cols);
          return sum;
        },
        /*dense=*/true);
  }

  Array Zeros(int64_t rows, int64_t cols) {
    return Filled(
        DType::kF32, rows, cols, [](auto, auto) { return 0; }, /*dense=*/true);
  }
  Array Work(int64_t side) { return Zeros(kernels::Refresh::WorkFor(side).rows, side); }

  static void ExpectLeadingCosines(const Array& vectors) {
    for (int64_t k = 0; k < kRank; ++k) {
      const double sign = vectors(k, 0) * Cosine(k, 0, vectors.cols) > 0 ? 1 : -1;
      for (int64_t i = 0; i < vectors.cols; ++i)
        ASSERT_NEAR(vectors(k, i), sign * Cosine(k, i, vectors.cols), 2e-5) << "vector " << k;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Refreshes,
                         testing::Combine(testing::Values(DeviceKind::kCpu, DeviceKind::kCuda),
                                          testing::Values(DType::kF32)),
                         KernelTestName);

TEST_P(Refreshes, ProjectOntoSingularVectorsAndThenOntoFixedDraws) {
  for (const auto& [rows, cols] : {std::pair(37, 70), std::pair(90, 41)}) {
    const int64_t side = std::min(rows, cols);
    const Array projection = Zeros(kRank + 3, side);
    Run(kernels::RefreshProjection{
        {Scalar(DType::kF32, 1), Work(side)}, Gradient(rows, cols), projection});
    const Array got = Read(projection);
    ExpectLeadingCosines(got);
    for (int64_t row = kRank; row < got.rows; ++row) {
      for (int64_t i = 0; i < side; ++i)
        ASSERT_NEAR(std::abs(got(row, i)), std::abs(Normal(row, i)) / std::sqrt(side), 1e-5);
    }
  }
}

// Power iteration on a factor of low rank would otherwise turn the null space's basis at random.
TEST_P(Refreshes, CompleteABasisAndKeepItWhileTheFactorStays) {
  constexpr int64_t kRows = 45;
  constexpr int64_t kCols = 20;
  const Array gradient = Gradient(kRows, kCols);
  const Array factor = Filled(
      DType::kF32, kRows, kRows,
      [&](int64_t i, int64_t j) {
        double sum = 0;
        for (int64_t k = 0; k < kCols; ++k) sum += gradient(i, k) * gradient(j, k);
        return sum;
      },
      /*dense=*/true);
  const Array bases = Zeros(kRows, kRows);
  const auto refreshed = [&](int update) {
    Run(kernels::RefreshBases{{{Scalar(DType::kF32, update), Work(kRows)}, gradient, factor},
                              bases,
                              Zeros(kRows, kCols),
                              Zeros(kRows, kCols),
                              Zeros(kRows, kCols)});
    return Read(bases);
  };
  const Array first = refreshed(1);
  ExpectLeadingCosines(first);
  const Array second = refreshed(2);
  const auto dot = [](const Array& a, int64_t i, const Array& b, int64_t j) {
    double sum = 0;
    for (int64_t k = 0; k < kRows; ++k) sum += a(i, k) * b(j, k);
    return sum;
  };
  for (int64_t i = 0; i < kRows; ++i) {
    double nearest = 0;
    for (int64_t j = 0; j < kRows; ++j) {
      ASSERT_NEAR(dot(first, i, first, j), i == j, 1e-5);
      nearest = std::max(nearest, std::abs(dot(first, i, second, j)));
    }
    EXPECT_GT(nearest, 0.99) << "vector " << i;
  }
}

}  // namespace
}  // namespace lockstep::test
