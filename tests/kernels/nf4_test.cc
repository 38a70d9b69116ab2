#include "kernels/nf4.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(Nf4);

// Any run of a row's columns must come back as in the whole row. The first block is all zeros.
TEST_P(Nf4, EachElementBecomesTheNearestLevelOfItsBlock) {
  using kernels::nf4::kBlock;
  ForRounds([&] {
    const int64_t rows = Between(1, 9);
    const int64_t skipped = Width(kBlock) % kBlock;
    const int64_t cols = Width(Between(0, 3) == 0 ? 5000 : 200);
    const Array drawn = Random(DType::kF32, rows, skipped + cols + Between(0, 3));
    const int64_t whole = std::min(drawn.cols, RoundUp(skipped + cols, kBlock));
    const Array x = Filled(DType::kF32, rows, whole,
                           [&](auto i, auto j) { return i == 0 && j < kBlock ? 0 : drawn(i, j); });
    const Array words = Filled(DType::kI32, rows, kernels::nf4::WordsOfARow(skipped, cols),
                               [](auto, auto) { return 0; });
    const Array y = Blank(rows, cols);
    Run(kernels::QuantizeNf4{x, words});
    Run(kernels::DequantizeNf4{words, y, static_cast<int>(skipped)});

    ExpectNear(y, [&](auto i, auto j) {
      const int64_t first = (skipped + j) / kBlock * kBlock;
      double absmax = 0;
      for (int64_t k = first; k < std::min(first + kBlock, whole); ++k)
        absmax = std::max(absmax, std::abs(x(i, k)));
      const auto error = [&](float level) { return std::abs(level * absmax - x(i, skipped + j)); };
      return std::ranges::min(kernels::nf4::Levels().of, {}, error) * absmax;
    });
  });
}

}  // namespace
}  // namespace lockstep::test
