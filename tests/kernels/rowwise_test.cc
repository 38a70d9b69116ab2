#include "kernels/rowwise.h"

#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(Rowwise);

TEST_P(Rowwise, SigmoidGate) {
  ForRounds([&] {
    const Array x = Random(Between(1, 30), Width(500));
    const Array gate = Random(x.rows, 1);
    const Array dy = Random(x.rows, x.cols);
    const Array y = Blank(x.rows, x.cols);
    const Array dx = Blank(x.rows, x.cols);
    const Array dgate = Blank(x.rows, 1);
    Run(kernels::SigmoidGate{x, gate, y});
    Run(kernels::SigmoidGate{dy, gate, dx, x, dgate});

    const auto open = [&](int64_t i) { return 1 / (1 + std::exp(-gate(i))); };
    ExpectNear(y, [&](auto i, auto j) { return open(i) * x(i, j); });
    ExpectNear(dx, [&](auto i, auto j) { return open(i) * dy(i, j); });
    ExpectNear(dgate, [&](auto i, auto) {
      double dot = 0;
      for (int64_t j = 0; j < x.cols; ++j) dot += dy(i, j) * x(i, j);
      return dot * open(i) * (1 - open(i));
    });
  });
}

}  // namespace
}  // namespace lockstep::test
