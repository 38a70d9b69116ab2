#include "kernels/exact_sum.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/address_answers.h"
#include "kernels/logical_checksum.h"
#include "kernels/ordered_sum.h"
#include "kernels/permute.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using kernels::Digits;

class ExactSumTest : public KernelTest {
 protected:
  Array Zeros(int64_t rows) {
    return Filled(DType::kF64, rows, 1, [](auto, auto) { return 0; });
  }
  // Of every size from far below the quantum up to 2^`most`, and a third of them zeros.
  Array Spread(int64_t rows, int most) {
    return Filled(DType::kF32, rows, 1, [&](auto, auto) {
      const auto mantissa = static_cast<double>(Between(-(1 << 24), 1 << 24));
      return Between(0, 2) == 0 ? 0
                                : std::ldexp(mantissa, static_cast<int>(Between(-45, most)) - 24);
    });
  }
  double Rounded(const Array& digits) {
    const Array y = Zeros(1);
    Run(kernels::RoundDigits{digits, y});
    return Read(y)(0);
  }
};
LS_INSTANTIATE_KERNEL_SUITE(ExactSumTest);

TEST_P(ExactSumTest, TermsAddUpAsIntegersDoInAnyGrouping) {
  ForRounds(
      [&] {
        const int64_t size = Width(9000);
        const Array all = Blank(DType::kF64, size, 1);
        const Array odd = Zeros(size);
        const Array even = Zeros(size);
        std::vector<int64_t> quanta(size);
        for (int term = 0; term < 8; ++term) {
          const Array x = Spread(size, 10);
          for (int64_t i = 0; i < size; ++i) quanta[i] += std::llrint(x(i) * 0x1p40);
          Run(kernels::AddTerm{x, all, 1024, /*accumulate=*/term > 0});
          Run(kernels::AddTerm{x, term % 2 == 0 ? even : odd, 1024});
        }
        Run(kernels::AddSums{odd, even});
        const std::vector<double> expected = [&] {
          std::vector<double> sums(quanta.begin(), quanta.end());
          for (double& sum : sums) sum *= 0x1p-40;
          return sums;
        }();
        EXPECT_EQ(Read(all).values, expected);
        EXPECT_EQ(Read(even).values, expected);
      },
      4);
}

TEST_P(ExactSumTest, ATermBeyondItsLimitIsNotANumber) {
  const std::vector<double> terms = {4, -4, 4.001, -4.001, INFINITY, NAN};
  const Array sums = Zeros(6);
  Run(kernels::AddTerm{Filled(DType::kF32, 6, 1, [&](int64_t i, auto) { return terms[i]; }), sums,
                       4});
  const auto nan = testing::IsNan();
  EXPECT_THAT(Read(sums).values, testing::ElementsAre(4, -4, nan, nan, nan, nan));
}

TEST_P(ExactSumTest, SumsNarrowInPlaceAndZerosLoseTheirSign) {
  for (const int64_t size : {int64_t{77}, 5 * kernels::NarrowSums::kFirstWave + 3}) {
    const Array sums = Filled(DType::kF64, size, 1, [](int64_t i, auto) {
      return i == 0 ? -0.0 : static_cast<double>(i) / 3;
    });
    Tensor y = sums;
    y.dtype = DType::kF32;
    Run(kernels::NarrowSums{sums, y});
    std::vector<float> got(size);
    stream().Download(got.data(), y.data(), y.bytes());
    EXPECT_TRUE(got == std::vector<float>(sums.values.begin(), sums.values.end()));
    EXPECT_FALSE(std::signbit(got[0]));
  }
}

TEST_P(ExactSumTest, DigitsKeepWhatF64WouldCancel) {
  std::vector<double> terms = {-0x1p70, -3.25, 0x1p-30, 0x1p70};
  do {
    const Array digits = Zeros(Digits::kCount);
    for (const double term : terms) Run(kernels::AddToDigits{Scalar(DType::kF64, term), digits});
    EXPECT_EQ(Rounded(digits), -3.25 + 0x1p-30);
    Run(kernels::AddToDigits{Scalar(DType::kF64, INFINITY), digits});
    EXPECT_FALSE(std::isfinite(Rounded(digits)));
  } while (std::ranges::next_permutation(terms).found);
}

TEST_P(ExactSumTest, SquaresHaveOneSumHoweverTheRunIsCut) {
  for (const int most : {-30, -8, 13}) {
    const Array raw = Spread(100'000, most);
    const Array x = Filled(DType::kF32, raw.rows, 1,
                           [&](int64_t i, auto) { return std::rint(raw(i) * 0x1p40) * 0x1p-40; });
    __extension__ unsigned __int128 exact = 0;
    for (const double value : x.values) {
      const decltype(exact) quanta = std::llabs(std::llrint(value * 0x1p40));
      exact += quanta * quanta;
    }
    const Array whole = Zeros(Digits::kCount);
    Run(kernels::AddSquaresToDigits{x, whole});
    EXPECT_DOUBLE_EQ(Rounded(whole), static_cast<double>(exact) * 0x1p-80);

    // What is left once the exact sum is taken away shows an error in any digit.
    const Array parts = Zeros(Digits::kCount);
    for (int64_t end = x.rows, count = 0; end > 0; end -= count) {
      count = std::min(end, Between(1, 40'000));
      Run(kernels::AddSquaresToDigits{x.Rows(end - count, count), parts});
    }
    EXPECT_EQ(Rounded(parts), Rounded(whole));
    for (int shift = 0; shift < 128; shift += 32) {
      const double word = static_cast<uint32_t>(exact >> shift);
      Run(kernels::AddToDigits{Scalar(DType::kF64, -std::ldexp(word, shift - 80)), parts});
    }
    EXPECT_EQ(Rounded(parts), 0);
  }
}

TEST_P(ExactSumTest, AnOrderedSumGoesFromTheFirstRowToTheLast) {
  ForRounds(
      [&] {
        const Array parts = Random(Between(3, 9), Width(3000));
        const Array y = Blank(1, parts.cols);
        Run(kernels::OrderedSum{parts, y});
        const Array expected = Filled(dtype(), 1, parts.cols, [&](auto, int64_t col) {
          float sum = 0;
          for (int64_t row = 0; row < parts.rows; ++row) sum += static_cast<float>(parts(row, col));
          return sum;
        });
        EXPECT_EQ(Read(y).values, expected.values);
      },
      4);
}

TEST_P(ExactSumTest, ALogicalChecksumFollowsElementsAndPlacesButNoCut) {
  constexpr int64_t kRows = 70;
  constexpr int64_t kCols = 501;
  const Array x = Random(DType::kF32, kRows, kCols);
  // Of the rectangles left and right of a column.
  const auto checksum = [&](const Elements& value, int64_t cut) {
    const Array total = Zeros(1);
    for (const auto& [first, cols] : {std::pair{int64_t{0}, cut}, {cut, kCols - cut}}) {
      if (cols == 0) continue;
      const auto own = [&, from = first](int64_t i, int64_t j) { return value(i, from + j); };
      Run(kernels::LogicalChecksum{Filled(DType::kF32, kRows, cols, own, /*dense=*/true), total,
                                   static_cast<uint64_t>(1234 + first), kCols});
    }
    uint64_t bits = 0;
    stream().Download(&bits, total.data(), sizeof bits);
    return bits;
  };
  const uint64_t whole = checksum(x, 0);
  EXPECT_EQ(checksum(x, 123), whole);
  EXPECT_NE(checksum([&](int64_t i, int64_t j) { return x((i + 1) % kRows, j); }, 0), whole);
  const auto last_bit = [&](int64_t i, int64_t j) {
    const auto value = static_cast<float>(x(i, j));
    return i == kRows - 1 && j == kCols - 1 ? std::nextafter(value, 9.F) : value;
  };
  EXPECT_NE(checksum(last_bit, 0), whole);
}

TEST_P(ExactSumTest, AnswersLieInTheirMembersPartsAsTheyWereSorted) {
  const std::vector<int> chosen = {3, 0, 1, kernels::kNowhere, 0, 2, 3, 1};  // 2 members of 2 each
  const auto dense = [&](int64_t rows, int64_t cols) {
    return Filled(
        DType::kI32, rows, cols, [&](int64_t i, int64_t j) { return chosen[i * cols + j]; }, true);
  };
  const Array choices = dense(4, 2);
  const Array sorted = dense(4, 2);
  const Array starts = dense(5, 1);
  const Array slots = dense(4, 2);
  const Array counts = dense(2, 1);
  Run(kernels::SortChoices{choices, sorted, dense(8, 1), starts});
  Run(kernels::AddressAnswers{choices, sorted, starts, slots, counts, 100});
  EXPECT_THAT(Read(slots).values,
              testing::ElementsAre(101, 0, 2, kernels::kNowhere, 1, 100, 102, 3));
  EXPECT_THAT(Read(counts).values, testing::ElementsAre(4, 3));
}

}  // namespace
}  // namespace lockstep::test
