#include "kernels/fp8.h"

#include <cmath>

#include "kernels/activation.h"
#include "kernels/adamw.h"
#include "kernels/matmul.h"
#include "kernels/norm.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

template <class T>
void ExpectRoundsToTheNearest(float smallest) {
  const auto value = [](int bits) -> float { return BitCast<T>(static_cast<uint8_t>(bits)); };
  EXPECT_EQ(value(1), smallest);
  int bits = 0;
  for (; value(bits) < T::kMax; ++bits) {
    const float middle = (value(bits) + value(bits + 1)) / 2;
    EXPECT_EQ(T::Round(std::nextafter(middle, 0.F)), bits);
    EXPECT_EQ(T::Round(middle), bits + bits % 2);
    EXPECT_EQ(T::Round(-std::nextafter(middle, INFINITY)), 128 + bits + 1);
  }
  EXPECT_EQ(value(bits), T::kMax);
  EXPECT_EQ(T::Round(1e9F), bits);
  EXPECT_TRUE(std::isnan(value(T::Round(NAN))));
}

TEST(Fp8Types, RoundToTheNearestWithTiesToEvenAndSaturate) {
  ExpectRoundsToTheNearest<E4M3>(0x1p-9F);
  ExpectRoundsToTheNearest<E5M2>(0x1p-16F);
}

TEST(Fp8Amaxes, AreTheNextThatScaleByAPowerOfTwo) {
  const auto amax = [](float size) { return BitCast<float>(kernels::AmaxBits(size)); };
  EXPECT_EQ(amax(1), 1.75F);
  EXPECT_EQ(amax(1.75F), 1.75F);
  EXPECT_EQ(amax(std::nextafter(1.75F, 2.F)), 3.5F);
  EXPECT_GT(amax(0), 0);
  EXPECT_TRUE(std::isnan(amax(INFINITY)));
}

class Fp8 : public KernelTest {
 protected:
  void ExpectAmaxOf(const Array& amax, const Array& x) {
    double size = 0;
    for (const double value : Read(x).values) size = std::max(size, std::abs(value));
    EXPECT_EQ(Read(amax)(0), 1.75 * std::exp2(std::ceil(std::log2(size / 1.75))));
  }
};
LS_INSTANTIATE_KERNEL_SUITE(Fp8);

TEST_P(Fp8, CastWritesBothFormsAndWidenReadsThem) {
  ForRounds(
      [&] {
        for (const DType type : {DType::kE4M3, DType::kE5M2}) {
          const Array x = Random(dtype(), Side(300), Side(300), std::exp2(Between(-20, 20)));
          const Array amax = Scalar(DType::kF32, 1e30);
          Run(kernels::ComputeAmax{x, amax});
          ExpectAmaxOf(amax, x);

          const double unit = Read(amax)(0) / MaxOf(type);
          const Array expected =
              Filled(type, x.rows, x.cols, [&](auto i, auto j) { return x(i, j) / unit; });
          const Array alone = Blank(type, x.rows, x.cols);
          const Array y = Blank(type, x.rows, x.cols);
          const Array transposed = Blank(type, x.cols, x.rows);
          const Array back = Blank(type, x.rows, x.cols);
          const Array widened = Blank(DType::kBf16, x.rows, x.cols);
          Run(kernels::Cast{x, amax, alone});
          Run(kernels::Cast{x, amax, y, transposed});
          Run(kernels::Cast{.x = transposed, .transposed = back});
          Run(kernels::Widen{y, amax, widened});
          for (const Array& got : {alone, y, back}) EXPECT_EQ(Read(got).values, expected.values);
          ExpectNear(
              transposed, [&](auto i, auto j) { return expected(j, i); }, /*slack=*/0);
          ExpectNear(
              widened, [&](auto i, auto j) { return expected(i, j) * unit; }, /*slack=*/0);
        }
      },
      6);
}

// The forward GEMM has a result in bf16, and the weight gradient adds to one in f32.
TEST_P(Fp8, Matmul) {
  const bool sums = dtype() == DType::kF32;
  ForRounds([&] {
    const Array a = Random(sums ? DType::kE5M2 : DType::kE4M3, Side(70), Side(300), 50);
    const Array b = Random(DType::kE4M3, Side(90), a.cols, 50);
    const Array a_amax = Scalar(DType::kF32, MaxOf(a.dtype) / 64);
    const Array b_amax = Scalar(DType::kF32, MaxOf(b.dtype) / 128);
    const Array bias = sums ? Array{} : Random(b.rows, 1);
    const Array c = Random(a.rows, b.rows);
    Run(kernels::Matmul{.a = a,
                        .b = b,
                        .bias = bias,
                        .c = c,
                        .transpose_b = true,
                        .accumulate = sums,
                        .a_amax = a_amax,
                        .b_amax = b_amax});
    const Elements expected = [&](auto i, auto j) {
      double sum = sums ? c(i, j) : bias(j);
      for (int64_t k = 0; k < a.cols; ++k) sum += a(i, k) / 64 * b(j, k) / 128;
      return sum;
    };
    // A GPU adds each run of FP8 terms in about 14 bits, before it goes on in f32.
    const bool native = std::get<0>(GetParam()) == DeviceKind::kCuda && wide();
    ExpectNear(c, expected, sums && native ? 200 : 2);
  });
}

TEST_P(Fp8, ProducersFindTheirResultsAmax) {
  ForRounds([&] {
    const auto scaled = [&](int64_t rows, int64_t cols) {
      return Random(dtype(), rows, cols, std::exp2(Between(-3, 6)));
    };
    const int64_t n = 8 + Width(300);
    const Array x = scaled(Between(1, 600), n);
    const Array other = scaled(x.rows, n);
    const Array weight = scaled(n, 1);
    const Array y = Blank(x.rows, n);
    const Array amax = Scalar(DType::kF32, 1e30);

    Run(kernels::ActivationForward{.x = x, .up = other, .y = y, .amax = amax});
    ExpectAmaxOf(amax, y);
    const Array halves = Blank(x.rows, 2 * n);
    Run(kernels::ActivationBackward{.x = x,
                                    .up = other,
                                    .dy = y,
                                    .dx = halves.Cols(0, n),
                                    .dup = halves.Cols(n, n),
                                    .amax = amax});
    ExpectAmaxOf(amax, halves);

    const Array statistics = Blank(DType::kF32, x.rows, 2, /*dense=*/true);
    Run(kernels::NormForward{
        .x = x, .weight = weight, .y = y, .statistics = statistics, .amax = amax});
    ExpectAmaxOf(amax, y);
    const Array dweight = Random(DType::kF32, n, 1);
    Run(kernels::NormBackward{.x = x,
                              .weight = weight,
                              .statistics = statistics,
                              .dy = other,
                              .dx = y,
                              .dweight = dweight,
                              .amax = amax});
    ExpectAmaxOf(amax, y);

    const auto floats = [&] { return Filled(DType::kF32, n, 1, [](auto, auto) { return 0; }); };
    const Array masters = floats();
    const Array mean = floats();
    const Array square = floats();
    const Array one = Scalar(DType::kF32, 1);
    const Array norm = Scalar(DType::kF64, 1);
    Run(kernels::AdamW{
        one, one, norm, dweight, masters, mean, square, {}, 0.1F, 0.1F, 1, 0, 0, amax});
    ExpectAmaxOf(amax, masters);
  });
}

}  // namespace
}  // namespace lockstep::test
