#include "kernels/gram.h"

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(Stacks);

// The last rounds have several tiles to a side, of which Hopper mirrors some.
TEST_P(Stacks, GiveTheirGramMatrices) {
  int round = 0;
  ForRounds([&] {
    const int64_t count = Between(1, 3);
    const int64_t side = round >= 8 ? 256 + Width(300) : Width(100);
    const int64_t depth = side + Width(80);
    const bool tall = round++ / 2 % 2 == 1;
    const Array x = tall ? Random(dtype(), count * depth, side, 0.1)
                         : Random(dtype(), count * side, depth, 0.1);
    const Array y = Blank(count * side, side);
    Run(kernels::Gram::Of(x, y, 2, 1.5));
    ExpectNear(y, [&](int64_t row, int64_t j) {
      const int64_t m = row / side;
      const int64_t i = row % side;
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += tall ? x(m * depth + k, i) * x(m * depth + k, j) : x(row, k) * x(m * side + j, k);
      }
      return 2 * sum + (i == j ? 1.5 : 0);
    });
  });
}

}  // namespace
}  // namespace lockstep::test
